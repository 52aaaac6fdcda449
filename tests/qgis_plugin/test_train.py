"""`semageo:train`."""

import rasterio
from scenes import EXAMPLE, EXAMPLE_LABELS, write_raster

from semageo.modelfile.file import open_model


def test_model_is_trained_on_raster_with_assigned_crs_and_filtered_labels(tmp_path, qgis):
    with rasterio.open(EXAMPLE) as raster:
        scene = write_raster(tmp_path / "-my scene.tif", raster.read(), crs=None, transform=raster.transform)
        rasters = [{"raster": scene, "crs": raster.crs.to_string()}]
    labels = {"vector": EXAMPLE_LABELS, "in_memory": True, "filter": "\"class\" = 'small-vehicle'"}
    outcome = qgis.run("train", INPUT=rasters, LABELS=labels, MINUTES=0.001)
    model = open_model(outcome.output)
    assert (list(model.metadata.class_names), model.metadata.resolution) == (["small-vehicle"], 0.3)
    assert outcome.progress
