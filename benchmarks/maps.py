"""CPU time and peak memory of `semageo plot` and `semageo count` on a million objects.

usage: python benchmarks/maps.py SCENE [OBJECT_COUNT]

The objects are random cars on SCENE, which must be in metres: one from benchmarks/make_scenes.py, for example.
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import geopandas
import numpy as np
import rasterio
import shapely


def write_objects(path: Path, scene: Path, object_count: int) -> None:
    with rasterio.open(scene) as dataset:
        bounds, crs = np.array(dataset.bounds), dataset.crs
    rng = np.random.default_rng(0)
    corners = bounds[:2] + rng.beta(2, 3, (object_count, 2)) * (bounds[2:] - bounds[:2])
    fields = {"class": rng.choice(["small-vehicle", "large-vehicle"], object_count, p=[0.9, 0.1]), "score": 0.9}
    geometries = shapely.box(*corners.T, *(corners + np.array([4.5, 1.8])).T)
    geopandas.GeoDataFrame(fields | {"source": str(scene)}, geometry=geometries, crs=crs).to_parquet(path)


def measure_command(command: str, directory: str) -> None:
    process = subprocess.Popen([sys.executable, "-m", "semageo", *command.split()], cwd=directory)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"semageo {command} failed")
    print(f"semageo {command}: {usage.ru_utime + usage.ru_stime:.1f} s of CPU, {usage.ru_maxrss / 1024:.0f} MiB")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as directory:
        object_count = int(sys.argv[2]) if len(sys.argv) > 2 else 1_000_000
        write_objects(Path(directory, "cars.parquet"), Path(sys.argv[1]).resolve(), object_count)
        for command in (
            "plot cars.parquet -o cars.pdf",
            "count cars.parquet --grid 10 -o grid.parquet",
            "plot grid.parquet -o grid.pdf",
        ):
            measure_command(command, directory)
        for path in Path(directory).glob("*.pdf"):
            print(f"{path.name}: {path.stat().st_size / 2**20:.1f} MiB")
