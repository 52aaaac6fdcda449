"""Write the inputs of docs/walkthrough.md: two deliveries of the example scene, and its parking zones.

usage: python scripts/make_parking_example.py [OUTPUT_DIRECTORY]

Both dates are synthetic. The first is examples/harbour.tif. The second is drawn again with other vehicles, less light,
more noise and a georeferencing error. Each is split into a panchromatic and a coarser color image, as vendors do.
"""

import sys
import tempfile
from pathlib import Path

import geopandas
import numpy as np
import rasterio
import shapely
from affine import Affine

EXAMPLES_DIRECTORY = Path(__file__).parents[1] / "examples"
sys.path.insert(0, str(EXAMPLES_DIRECTORY))

import draw_scene  # noqa: E402

ZONE_BOUNDS_M = {
    "West car park": (8, 76, 54.6, 113),
    "East car park": (54.6, 76, 104, 113),
    "Lorry park": (112, 76, 190, 116),
}
"""East and south of the scene's corner."""
PARKING_BAYS_M = [(x, y) for y in (80, 92, 97.5, 109) for x in np.arange(12, 101, 2.9)]
DEPARTURE_PROBABILITY = 0.25
ARRIVAL_PROBABILITY = 0.7
"""For a free bay in the east car park."""
GEOREFERENCING_ERROR_M = (1.2, -0.9)
COLOR_REDUCTION = 4


class LaterCanvas(draw_scene.HarborCanvas):
    """The same scene, from which some parked vehicles have left, and at which others have arrived."""

    def __init__(self):
        super().__init__()
        self.change_rng = np.random.default_rng(1)
        self.occupied_bays = set()
        self.departure_count = 0

    def draw_object(self, name, parts, x, y, heading, height):
        if name in ("small-vehicle", "large-vehicle") and y > 76:
            self.occupied_bays.add((x, int(y)))
            if self.change_rng.random() < DEPARTURE_PROBABILITY:
                self.departure_count += 1
                return
        super().draw_object(name, parts, x, y, heading, height)

    def draw_arrivals(self):
        bays = [(x, y) for x, y in PARKING_BAYS_M if x > 54 and (x, int(y)) not in self.occupied_bays]
        bays = [bay for bay in bays if self.change_rng.random() < ARRIVAL_PROBABILITY]
        for x, y in bays:
            super().draw_object("small-vehicle", draw_scene.create_car(self.choose_color()), x, y, 90, 1.3)
        print(f"{len(bays)} vehicles arrived, {self.departure_count} left")


def read_scene(path):
    with rasterio.open(path) as dataset:
        return dataset.read().astype(float), dataset.transform


def draw_later_scene():
    canvas = LaterCanvas()
    canvas.draw_background()
    canvas.draw_objects()
    canvas.draw_arrivals()
    with tempfile.TemporaryDirectory() as directory:
        canvas.save(Path(directory))
        pixels, transform = read_scene(Path(directory, "harbour.tif"))
    pixels = pixels * np.reshape([0.93, 0.9, 0.86], (3, 1, 1)) + canvas.change_rng.normal(0, 1.5, pixels.shape[1:])
    return pixels, Affine.translation(*GEOREFERENCING_ERROR_M) * transform


def write_delivery(directory, time, pixels, transform):
    _, height, width = pixels.shape
    colors = pixels.reshape(3, height // COLOR_REDUCTION, COLOR_REDUCTION, -1, COLOR_REDUCTION).mean((2, 4))
    directory.mkdir(parents=True, exist_ok=True)
    for name, bands in (("pan", pixels.mean(0, keepdims=True)), ("ms", colors)):
        count, *shape = bands.shape
        options = {"compress": "jpeg", "jpeg_quality": 85, "tiled": True, "dtype": "uint8", "crs": draw_scene.CRS}
        options["transform"] = transform * Affine.scale(width / shape[1])
        with rasterio.open(directory / f"harbour_{name}.tif", "w", "GTiff", *shape[::-1], count, **options) as dataset:
            dataset.write(bands.round().clip(0, 255).astype(np.uint8))
            dataset.update_tags(ACQUISITIONDATETIME=time, TIFFTAG_IMAGEDESCRIPTION="Synthetic scene, drawn by semageo")


def write_zones(path):
    x0, y0, x1, y1 = np.array(list(ZONE_BOUNDS_M.values())).T
    west, north = draw_scene.WEST_M, draw_scene.NORTH_M
    polygons = shapely.box(west + x0, north - y1, west + x1, north - y0)
    zones = geopandas.GeoDataFrame({"name": list(ZONE_BOUNDS_M)}, geometry=polygons, crs=draw_scene.CRS)
    zones.to_file(path, RFC7946="YES")


if __name__ == "__main__":
    output_directory = Path(sys.argv[1]) if len(sys.argv) > 1 else EXAMPLES_DIRECTORY / "parking"
    write_delivery(output_directory / "may", "2024-05-06T10:30:00", *read_scene(EXAMPLES_DIRECTORY / "harbour.tif"))
    write_delivery(output_directory / "june", "2024-06-03T10:30:00", *draw_later_scene())
    write_zones(output_directory / "zones.geojson")
