"""`semageo:plot`."""

import numpy as np
import pytest
from map_server import serve_map
from PIL import Image
from scenes import paint_scene, write_raster

import semageo

GROUND_COLOR = (120, 160, 120)


@pytest.mark.parametrize("uses_web_map", [False, True])
def test_edited_layer_is_drawn_over_its_imagery(tmp_path, qgis, fake_detector, monkeypatch, uses_web_map):
    monkeypatch.chdir(tmp_path)
    semageo.detect_to_file(write_raster("scene.tif", paint_scene()), "cars.gpkg")
    ground = np.tile(np.array(GROUND_COLOR, np.uint8)[:, None, None], (1, 600, 700))
    layers = [{"vector": tmp_path / "cars.gpkg", "unsaved_deletion": "height_m > 3"}]
    with serve_map(write_raster(tmp_path / ("web.tif" if uses_web_map else "scene.tif"), ground)) as server:
        uri = f"url={server.url}/wms&layers=ortho&styles=&format=image/png&crs=EPSG:32633"
        imagery = [{"raster": uri, "provider": "wms"}] if uses_web_map else []
        qgis.run("plot", INPUT=layers, IMAGERY=imagery, TITLE="-Lot 7 & 8", OUTPUT=tmp_path / "map.png")
    red, green, _ = np.asarray(Image.open(tmp_path / "map.png").convert("RGB"), int).transpose(2, 0, 1)
    assert (green - red > 20).mean() > 0.25
