"""Measure a model that gains one class from labels of that class alone, and keeps its other classes.

usage: python benchmarks/added_class.py DATA WORK [--steps 300] [--step 1]

DATA is the overhead data set of scripts/prepare_training_data.py. A scene of its training split in which many large
vehicles are yellow is taken as a school bus depot, and all its large vehicles are labelled `bus`. The depots go in turn
to fine-tuning, its validation and the test of `bus`, each with chips of other scenes that have large vehicles and no
label. The other classes are scored on every `--step`th chip of the validation split, whose
buses are labelled as large vehicles.
"""

import argparse
import json
import subprocess
import sys
from collections import Counter, defaultdict
from pathlib import Path

import cv2
import numpy as np

LARGE_VEHICLE_ID = 1
YELLOW_HSV_RANGE = (12, 90, 120), (30, 255, 255)
MIN_YELLOW_FRACTION = 0.3
MIN_YELLOW_COUNT = 8
MIN_YELLOW_VEHICLE_FRACTION = 0.25
OTHER_CHIP_STEP = 12


def read_coco(path):
    document = json.loads(path.read_text())
    for image in document["images"]:
        image["file_name"] = str((path.parent / image["file_name"]).resolve())
    return document


def find_depots(images, large_vehicles):
    """Return the names of the scenes with many yellow large vehicles, those with the most first."""
    yellow_counts, counts = Counter(), Counter()
    for image_id, annotations in large_vehicles.items():
        image = images[image_id]
        yellow = cv2.inRange(cv2.cvtColor(cv2.imread(image["file_name"]), cv2.COLOR_BGR2HSV), *YELLOW_HSV_RANGE)
        for annotation in annotations:
            outline = np.reshape(annotation["segmentation"][0], (-1, 2)).astype(np.int32)
            fraction = cv2.mean(yellow, cv2.fillConvexPoly(np.zeros_like(yellow), outline, 1))[0] / 255
            yellow_counts[get_scene_name(image)] += fraction > MIN_YELLOW_FRACTION
            counts[get_scene_name(image)] += 1
    return [
        scene
        for scene, count in yellow_counts.most_common()
        if count >= max(MIN_YELLOW_COUNT, MIN_YELLOW_VEHICLE_FRACTION * counts[scene])
    ]


def write_bus_dataset(document, directory):
    images, large_vehicles = document["images"], defaultdict(list)
    for annotation in document["annotations"]:
        if annotation["category_id"] == LARGE_VEHICLE_ID and not annotation["iscrowd"]:
            large_vehicles[annotation["image_id"]].append(annotation)
    depots = find_depots(images, large_vehicles)
    buses = [
        label for key, labels in large_vehicles.items() if get_scene_name(images[key]) in depots for label in labels
    ]
    other_images = {get_scene_name(images[key]): images[key] for key in large_vehicles}
    other_images = [image for scene, image in other_images.items() if scene not in depots][::OTHER_CHIP_STEP]
    for split, turns in (("train", (0, 2)), ("val", (3,)), ("test", (1,))):
        scenes = [scene for turn in turns for scene in depots[turn::4]]
        split_images = [image for image in images if get_scene_name(image) in scenes]
        split_images += [image for turn in turns for image in other_images[turn::4]]
        write_coco(directory / f"{split}.json", split_images, buses, [{"id": LARGE_VEHICLE_ID, "name": "bus"}])
    (directory / "data.yaml").write_text("train: train.json\nval: val.json\n")


def get_scene_name(image):
    return Path(image["file_name"]).stem[:10]


def write_coco(path, images, annotations, categories):
    image_ids = {image["id"] for image in images}
    annotations = [annotation for annotation in annotations if annotation["image_id"] in image_ids]
    path.write_text(json.dumps({"images": images, "annotations": annotations, "categories": categories}))
    print(f"{path.name}: {len(images)} chips, {len(annotations)} labels", flush=True)
    return path


def run_semageo(*arguments):
    print(*arguments, flush=True)
    subprocess.run([sys.executable, "-m", "semageo", *map(str, arguments)], check=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("work_directory", type=Path)
    parser.add_argument("--steps", type=int, default=300)
    parser.add_argument("--step", type=int, default=1)
    arguments = parser.parse_args()
    directory = arguments.work_directory
    directory.mkdir(exist_ok=True)

    train, val = (read_coco(arguments.data / f"{split}.json") for split in ("train", "val"))
    write_bus_dataset(train, directory)
    kept = write_coco(directory / "kept.json", val["images"][:: arguments.step], val["annotations"], val["categories"])

    model = directory / "bus.safetensors"
    run_semageo("train", directory, "--keep-classes", "--steps", arguments.steps, "-o", model, "--overwrite")
    run_semageo("evaluate", directory / "test.json", "--model", model, "--boxes", "upright")
    run_semageo("evaluate", kept, "--boxes", "upright")
    run_semageo("evaluate", kept, "--model", model, "--boxes", "upright")
    run_semageo("evaluate", kept, "--model", model, "--boxes", "upright", "--merge", "large-vehicle=large-vehicle,bus")


if __name__ == "__main__":
    main()
