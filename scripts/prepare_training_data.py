"""Write the bundled models' training data as COCO data sets, with the corrections that each source needs.

usage: python scripts/prepare_training_data.py OVERHEAD EXTRA OUTPUT [--model FILE]

OVERHEAD is the YOLO data set of the model card. EXTRA has labelled/, background/ and val/, each with one directory of
images and a labels.jsonl per source. OUTPUT gets one data set per group of sources, which refers to those images.
Validation labels are not corrected. With --model, car parks that it finds unlabelled in iSAID become ignored regions.
"""

import argparse
import json
import os
from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path

import cv2
import numpy as np
from PIL import Image

from semageo.datasets.annotations import make_rectangle
from semageo.datasets.images import read_chip_image
from semageo.geometry.boxes import compute_box_centers, find_overlapping_pairs
from semageo.modelfile.file import open_model
from semageo.network.weights import load_network
from semageo.training.validation import detect_in_chip

CLASS_NAMES = ["small-vehicle", "large-vehicle", "ship", "airplane", "storage-tank"]
SMALL_VEHICLE, LARGE_VEHICLE, SHIP, AIRPLANE, STORAGE_TANK = range(5)
VEHICLES = (SMALL_VEHICLE, LARGE_VEHICLE)
RESOLUTION_M = 0.3
CAR_LENGTH_PX = 15.0
ISAID_OFFSET_PX = 0.35
XVIEW_BOX_SCALE = 0.91
MIN_CUT_BOX_PX = 4
MIN_MERGED_LENGTH_PX = 90
MIN_ENCLOSED_COUNT = 3
MAX_VEHICLE_LENGTH_PX = 110
MIN_UNLABELED_SCORE = 0.35
MIN_UNLABELED_COUNT = 6


@dataclass
class Annotation:
    class_id: int
    polygon: np.ndarray
    """`(count, 2)` in image pixels."""


@dataclass
class Record:
    """One image. `objects` and `crowds` are lists of `Annotation`."""

    path: Path
    objects: list
    crowds: list = field(default_factory=list)
    incomplete: set = field(default_factory=set)
    resolution: float | None = None

    def __post_init__(self):
        with Image.open(self.path) as image:
            self.size = np.array(image.size)


def get_extent(polygon):
    return np.r_[polygon.min(0), polygon.max(0)]


def read_yolo_records(directory, split):
    for path in sorted(directory.glob(f"images/{split}/*.webp")):
        record = Record(path, [])
        for line in (directory / "labels" / split / f"{path.stem}.txt").read_text().splitlines():
            class_id, *values = line.split()
            record.objects.append(Annotation(int(class_id), np.array(values, float).reshape(-1, 2) * record.size))
        yield record


def read_jsonl_records(directory):
    for entry in map(json.loads, (directory / "labels.jsonl").read_text().splitlines()):
        objects = [
            Annotation(CLASS_NAMES.index(name), np.reshape(values, (-1, 2)))
            for name, _, values in entry.get("objects", [])
        ]
        complete = entry.get("complete", entry.get("absent"))
        incomplete = {index for index, name in enumerate(CLASS_NAMES) if name not in complete}
        record = Record(directory / entry["image"], objects, incomplete=incomplete)
        if entry.get("mask"):
            ignore_all_but_roofs(record, directory / entry["mask"])
        yield record


def ignore_all_but_roofs(record, mask_path):
    """A roof holds no vehicle, ship or airplane, so those classes are ignored only outside the roofs."""
    roofs = cv2.erode(cv2.imread(str(mask_path), cv2.IMREAD_GRAYSCALE), np.ones((5, 5), np.uint8))
    contours, _ = cv2.findContours(roofs, cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE)
    # One ring visits each roof from the top edge and returns. By the even-odd rule, the roofs are its holes.
    ring = [[0, 0]]
    for contour in sorted((cv2.approxPolyDP(c, 1, True)[:, 0] + 0.5 for c in contours), key=lambda c: c[0, 0]):
        ring += [[contour[0, 0], 0], *contour, contour[0], [contour[0, 0], 0]]
    ring += list(make_rectangle(0, 0, *record.size)[1:])
    record.crowds += [Annotation(class_id, np.array(ring)) for class_id in sorted(record.incomplete - {STORAGE_TANK})]
    record.incomplete &= {STORAGE_TANK}


def correct_isaid(records):
    """Undo the outlines' offset, estimate each scene's resolution from its cars, and relabel vehicles by length."""
    scenes = defaultdict(list)
    for record in records:
        scenes[record.path.stem[:10]].append(record)
        for item in record.objects:
            item.polygon = item.polygon + ISAID_OFFSET_PX
    for scene in scenes.values():
        vehicles = [
            (
                item,
                max(cv2.minAreaRect(np.float32(item.polygon))[1]),
                item.polygon.min() > 1 and (item.polygon < record.size - 1).all(),
            )
            for record in scene
            for item in record.objects
            if item.class_id in VEHICLES
        ]
        car_lengths = [length for item, length, _ in vehicles if item.class_id == SMALL_VEHICLE]
        if len(car_lengths) < 3:
            continue
        car_length = np.median(car_lengths)
        for record in scene:
            record.resolution = round(float(RESOLUTION_M * CAR_LENGTH_PX / car_length), 3)
        for item, length, is_whole in vehicles if len(car_lengths) >= 10 else []:
            if length > 1.9 * car_length:
                item.class_id = LARGE_VEHICLE
            elif length < 1.15 * car_length and is_whole:
                item.class_id = SMALL_VEHICLE


def drop_merged_outlines(record):
    """Some outlines are the hull of several objects. Drop those around other labels, and ignore overlong vehicles."""
    objects, record.objects = record.objects, []
    for item in objects:
        length = np.ptp(item.polygon, axis=0).max()
        if length >= MIN_MERGED_LENGTH_PX:
            centers = [x.polygon.mean(0).tolist() for x in objects if x.class_id == item.class_id and x is not item]
            if sum(cv2.pointPolygonTest(np.float32(item.polygon), x, False) > 0 for x in centers) >= MIN_ENCLOSED_COUNT:
                continue
        is_overlong = item.class_id in VEHICLES and length > MAX_VEHICLE_LENGTH_PX
        (record.crowds if is_overlong else record.objects).append(item)


def ignore_unlabeled_car_parks(record, network):
    """Ignore confident vehicle detections that touch no label, in a chip that has many of them."""
    detections = detect_in_chip(network, read_chip_image(record.path))
    boxes = detections.boxes[np.isin(detections.class_ids, VEHICLES) & (detections.scores >= MIN_UNLABELED_SCORE)]
    cores = np.hstack([compute_box_centers(boxes) - 1, compute_box_centers(boxes) + 1])
    first, second = find_overlapping_pairs(np.vstack([cores, *(get_extent(item.polygon) for item in record.objects)]))
    unlabeled = np.delete(boxes, first[(first < len(boxes)) & (second >= len(boxes))], 0)
    if len(unlabeled) >= MIN_UNLABELED_COUNT:
        record.crowds += [Annotation(class_id, make_rectangle(*box)) for box in unlabeled for class_id in VEHICLES]


def correct_boxes(record, scale):
    """Shrink loose boxes, turn tanks into discs, and ignore boxes of which the chip may show only an empty part."""
    objects, record.objects = record.objects, []
    for item in objects:
        class_id, polygon = item.class_id, item.polygon
        box = get_extent(polygon).astype(float)
        size, center = box[2:] - box[:2], np.tile((box[:2] + box[2:]) / 2, 2)
        on_border = np.r_[box[:2] <= 0, box[2:] >= record.size]
        is_cut = on_border[:2] | on_border[2:]
        is_sliver = (is_cut & ((size < MIN_CUT_BOX_PX) | (size < size.max() / 4))).any()
        if is_sliver or (is_cut.all() and size.prod() < record.size.prod() / 4):
            record.crowds.append(Annotation(class_id, polygon))
            continue
        box = np.where(on_border, box, center + (box - center) * scale)
        polygon = make_rectangle(*box)
        if class_id == STORAGE_TANK and not is_cut.any():
            angles = np.arange(12) * np.pi / 6
            polygon = center[:2] + np.column_stack([np.cos(angles), np.sin(angles)]) * (box[2:] - box[:2]) / 2
        record.objects.append(Annotation(class_id, polygon))


def write_coco(path, records):
    images, annotations = [], []
    for image_id, record in enumerate(records):
        width, height = record.size.tolist()
        images.append(
            {
                "id": image_id,
                "file_name": os.path.relpath(record.path, path.parent),
                "width": width,
                "height": height,
                "gsd": record.resolution,
                "not_exhaustive_category_ids": sorted(record.incomplete),
            }
        )
        for is_crowd, items in enumerate((record.objects, record.crowds)):
            for item in items:
                polygon = item.polygon.astype(float).round(2)
                annotation = {
                    "id": len(annotations) + 1,
                    "image_id": image_id,
                    "category_id": item.class_id,
                    "iscrowd": is_crowd,
                    "bbox": np.r_[polygon.min(0), np.ptp(polygon, axis=0)].round(2).tolist(),
                    "segmentation": [polygon.ravel().tolist()],
                }
                annotations.append(annotation)
    categories = [{"id": index, "name": name} for index, name in enumerate(CLASS_NAMES)]
    path.write_text(json.dumps({"images": images, "annotations": annotations, "categories": categories}))


def write_dataset(directory, **splits):
    directory.mkdir(parents=True, exist_ok=True)
    for split, records in splits.items():
        write_coco(directory / f"{split}.json", records)
        counts = [sum(len(getattr(record, name)) for record in records) for name in ("objects", "crowds")]
        print(f"{directory.name} {split}: {len(records)} chips, {counts[0]} objects, {counts[1]} ignored regions")
    names = f"names: [{', '.join(CLASS_NAMES)}]\n"
    (directory / "data.yaml").write_text("".join(f"{split}: {split}.json\n" for split in splits) + names)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    for name in ("overhead", "extra", "output"):
        parser.add_argument(name, type=Path)
    parser.add_argument("--model")
    arguments = parser.parse_args()

    overhead = defaultdict(list)
    for record in read_yolo_records(arguments.overhead, "train"):
        overhead[record.path.stem.partition("-")[0]].append(record)
    correct_isaid(overhead["isaid"])
    for record in overhead["isaid"]:
        drop_merged_outlines(record)
    if arguments.model:
        network = load_network(open_model(arguments.model))
        for record in overhead["isaid"]:
            ignore_unlabeled_car_parks(record, network)
    for record in overhead["airbus"]:
        record.incomplete = {*VEHICLES, SHIP}
    for record in overhead["airbus"] + overhead["masati"]:
        record.resolution = 1.2
    train = [record for records in overhead.values() for record in records]
    write_dataset(arguments.output / "overhead", train=train, val=list(read_yolo_records(arguments.overhead, "val")))

    xview, ships = (
        list(read_jsonl_records(arguments.extra / "labelled" / name)) for name in ("xview", "ships-google-earth")
    )
    for records, scale in ((xview, XVIEW_BOX_SCALE), (ships, 1.0)):
        for record in records:
            correct_boxes(record, scale)
    val = [record for record in read_jsonl_records(arguments.extra / "val" / "xview") if not record.incomplete]
    write_dataset(arguments.output / "xview", train=xview, val=val)
    write_dataset(arguments.output / "ships", train=ships)
    background = [
        record for path in sorted(arguments.extra.glob("background/*")) for record in read_jsonl_records(path)
    ]
    write_dataset(arguments.output / "background", train=background)


if __name__ == "__main__":
    main()
