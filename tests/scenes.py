"""Synthetic scenes with known boxes, and a fake detector that finds them exactly.

With that detector in place of the network, any error in a result is the pipeline's.
"""

import zlib
from contextlib import closing
from pathlib import Path
from xml.etree.ElementTree import Element, SubElement, tostring

import cv2
import geopandas
import numpy as np
import rasterio
import shapely
from affine import Affine

from semageo.backends.base import BatchDetections, TileBatch
from semageo.config import DetectionConfig
from semageo.geometry.detections import Detections
from semageo.modelfile.file import open_model
from semageo.raster.resample import read_rectangle
from semageo.raster.scene import plan_scene
from semageo.raster.sheets import SheetReader
from semageo.raster.source import Source
from semageo.vector.read import read_features

ROOT = Path(__file__).parents[1]
SHARED = ROOT.parent / "shared"
EXAMPLE = ROOT / "examples" / "harbour.tif"
EXAMPLE_LABELS = ROOT / "examples" / "harbour.geojson"

UTM = "EPSG:32633"
GRID = Affine(0.3, 0, 500_000, 0, -0.3, 5_000_000)
CAR, TRUCK, SHIP = (230, 30, 30), (30, 230, 30), (30, 30, 230)
CARS = np.array([[40, 60, 55, 67], [300, 200, 307, 215], [480, 330, 495, 337], [620, 500, 635, 507]])


class FakeDetector:
    """Detects red as a small vehicle, green as a large vehicle and blue as a ship.

    As a network does, it returns several jittered candidates per object, with scores that vary with the object's
    position in the tile. The jitter cancels only in the mean weighted by score², so box voting restores the exact box.
    """

    batch_size = 1
    max_concurrent_batches = 1
    reader_count = 1

    def __init__(self):
        self.tiles = 0
        self.on_tile = lambda pixels: None

    def prepare(self):
        pass

    def detect(self, batch, min_score):
        results = []
        for pixels, valid, tile_index in zip(batch.pixels, batch.valid, batch.tile_indices, strict=True):
            self.on_tile(pixels)
            self.tiles += 1
            candidates = self.detect_tile(pixels, valid)
            results.append(
                BatchDetections(**candidates.to_columns(), tile_indices=np.full(len(candidates), tile_index))
            )
        candidates = BatchDetections.concatenate(results)
        return candidates[candidates.scores >= min_score]

    def detect_tile(self, pixels, valid):
        boxes, class_ids = find_painted_boxes(pixels)
        rng = np.random.default_rng(zlib.crc32(boxes.tobytes()))
        scores = rng.uniform(0.8, 0.95, (len(boxes), 1)) * [1, 0.9, 0.7, 0.4]
        jitter = rng.uniform(-1, 1, (*scores.shape, 4))
        weights = scores[..., None] ** 2
        jitter -= (jitter * weights).sum(1, keepdims=True) / weights.sum(1, keepdims=True)
        amplitudes = np.tile(np.minimum(0.02 * (boxes[:, 2:] - boxes[:, :2]), 0.2), 2)
        # Clipping at the edge of the tile or scene would bias the vote.
        x0, y0, x1, y1 = boxes.T
        padded = np.pad(valid, 1)
        amplitudes *= np.column_stack([padded[y1, x0], padded[y0, x1], padded[y1, x1 + 1], padded[y1 + 1, x1]])
        jittered_boxes = boxes[:, None] + jitter * amplitudes[:, None]
        return Detections(jittered_boxes.reshape(-1, 4), class_ids.repeat(scores.shape[1]), scores.ravel())


def find_painted_boxes(pixels):
    """Return the box of each red, green or blue region, and its band as the class id."""
    boxes, class_ids = [], []
    for band in range(3):
        is_painted = pixels[band].astype(np.int16) - np.delete(pixels, band, 0).max(0) > 100
        if is_painted.any():
            _, _, statistics, _ = cv2.connectedComponentsWithStats(np.ascontiguousarray(is_painted, np.uint8))
            for x, y, width, height, _ in statistics[1:]:
                boxes.append([x, y, x + width, y + height])
                class_ids.append(band)
    return np.array(boxes, int).reshape(-1, 4), np.array(class_ids, int)


def paint_scene(width=700, height=600, boxes=CARS, color=CAR):
    """Return `boxes` on a gray background `(3, height, width)`, with a dark and a bright strip as real scenes have."""
    background = np.random.default_rng(0).integers(90, 130, (height, width), np.uint8)
    background[: height // 100 + 1], background[-height // 100 :] = 10, 245
    return add_objects(np.stack([background] * 3), boxes, color)


def add_objects(pixels, boxes, color):
    for x0, y0, x1, y1 in boxes:
        pixels[:, y0:y1, x0:x1] = np.reshape(color, (3, 1, 1))
    return pixels


def write_raster(path, pixels, crs=UTM, transform=GRID, edit=None, **options):
    """Write a raster. `edit` gets the open file, for tags and masks."""
    count, height, width = pixels.shape
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    options = {"driver": "GTiff", "crs": crs, "transform": transform, "dtype": pixels.dtype} | options
    with rasterio.open(path, "w", width=width, height=height, count=count, **options) as raster:
        if edit:
            edit(raster)
        raster.write(pixels)
    return path


def write_vrt(path, sheet_paths):
    """Write a VRT of 8-bit RGB rasters that lie on `GRID`, as gdalbuildvrt does."""
    root = Element("VRTDataset")
    SubElement(root, "SRS").text = UTM
    SubElement(root, "GeoTransform").text = ",".join(map(str, GRID.to_gdal()))
    bands = [SubElement(root, "VRTRasterBand", dataType="Byte") for _ in range(3)]
    width = height = 0
    for sheet_path in sheet_paths:
        with rasterio.open(sheet_path) as sheet:
            x, y = map(round, ~GRID * (sheet.bounds.left, sheet.bounds.top))
            size = {"xSize": str(sheet.width), "ySize": str(sheet.height)}
            width, height = max(width, x + sheet.width), max(height, y + sheet.height)
        for index, band in enumerate(bands, 1):
            source = SubElement(band, "SimpleSource")
            SubElement(source, "SourceFilename").text = str(Path(sheet_path).resolve())
            SubElement(source, "SourceBand").text = str(index)
            SubElement(source, "SrcRect", xOff="0", yOff="0", **size)
            SubElement(source, "DstRect", xOff=str(x), yOff=str(y), **size)
    root.attrib = {"rasterXSize": str(width), "rasterYSize": str(height)}
    path.write_text(tostring(root, "unicode"))
    return path


def detect_tiles(detector, tiles, min_score):
    """Return the candidates of each of `tiles`, run as one batch."""
    batch = TileBatch.stack(tiles)
    candidates = detector.detect(batch, min_score)
    return [candidates[candidates.tile_indices == index] for index in batch.tile_indices]


def plan_raster(source, **options):
    """Return the `Scene` of a path or a `Source`."""
    source = source if isinstance(source, Source) else Source.from_location(str(source))
    aoi = read_features(options["aoi"]) if "aoi" in options else None
    return plan_scene(source, DetectionConfig(**options), open_model().metadata.resolution, aoi)


def render_raster(source, rectangle=None):
    """Return the `MaskedImage` that tiles are cut from, for `rectangle` or the whole working grid."""
    scene = plan_raster(source)
    rectangle = rectangle or (0, 0, scene.grid.width, scene.grid.height)
    with closing(SheetReader(scene.sheets)) as reader:
        return read_rectangle(reader, scene.rendering, scene.grid, scene.overview, rectangle)


def to_map_boxes(boxes, transform=GRID, crs=UTM):
    shapes = [shapely.affinity.affine_transform(shapely.box(*box), transform.to_shapely()) for box in boxes]
    return geopandas.GeoSeries(shapes, crs=crs)


def assert_detections_match(detections, expected, tolerance_m=0.05):
    """Assert exactly one detection per expected shape, within a Hausdorff distance of `tolerance_m`."""
    assert len(detections) == len(expected)
    shapes = (detections.to_crs(expected.crs) if expected.crs else detections).geometry.to_numpy()
    distances = shapely.hausdorff_distance(expected.to_numpy()[:, None], shapes)
    assert sorted(distances.argmin(1)) == list(range(len(expected)))
    assert distances.min(1).max() <= tolerance_m


def read_layer(path):
    if path.suffix == ".parquet":
        return geopandas.read_parquet(path)
    if path.suffix == ".csv":
        return geopandas.read_file(path, AUTODETECT_TYPE="YES").set_crs(4326, allow_override=True)
    return geopandas.read_file(path, layer=0)


def assert_same_features(first, second):
    columns = ["class", "score", "width_m", "height_m"]
    assert len(first) > 0
    assert first[columns].to_numpy().tolist() == second[columns].to_numpy().tolist()
    assert first.geometry.to_wkb().tolist() == second.geometry.to_wkb().tolist()


def break_block(path, column, row):
    """Overwrite one compressed block of a tiled GeoTIFF."""
    with rasterio.open(path) as raster:
        offset, size = (int(raster.get_tag_item(f"BLOCK_{x}_{column}_{row}", "TIFF", 1)) for x in ("OFFSET", "SIZE"))
    with Path(path).open("r+b") as file:
        file.seek(offset + size // 3)
        file.write(b"\xff\xd9" * (size // 4))
