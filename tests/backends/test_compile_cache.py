"""The cache of compiled graphs, and its invalidation."""

import shutil
import subprocess
import sys
from dataclasses import replace
from functools import partial
from pathlib import Path

import pytest

from semageo.backends.openvino import detector
from semageo.backends.openvino.cache import read_cache_entry, write_cache_entry
from semageo.backends.openvino.detector import OpenVinoDetector
from semageo.backends.openvino.sources import PACKAGE_DIRECTORY, hash_imported_sources, list_imported_sources
from semageo.modelfile.file import open_model


@pytest.fixture(autouse=True)
def cache_directory(tmp_path, monkeypatch):
    monkeypatch.setenv("SEMAGEO_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def package_copy(tmp_path):
    return shutil.copytree(PACKAGE_DIRECTORY, tmp_path / "semageo", ignore=shutil.ignore_patterns("__pycache__"))


def test_cache_tolerates_corrupt_entry_and_unwritable_directory(cache_directory, monkeypatch):
    write_cache_entry("key", b"first")
    assert (read_cache_entry("key"), read_cache_entry("other")) == (b"first", None)
    (entry,) = cache_directory.iterdir()
    entry.write_bytes(entry.read_bytes()[:-1])
    assert read_cache_entry("key") is None
    monkeypatch.setenv("SEMAGEO_CACHE", str(entry / "not a directory"))
    write_cache_entry("key", b"second")
    assert read_cache_entry("key") is None


def test_key_changes_with_weights_tile_size_and_precision():
    model = open_model()
    variants = [
        (model, 512, "int8"),
        (replace(model, digest="0"), 512, "int8"),
        (model, 256, "int8"),
        (model, 512, "float32"),
    ]
    keys = [OpenVinoDetector(*arguments).cache_key for arguments in variants]
    assert len(set(keys)) == len(variants)
    assert OpenVinoDetector(*variants[0]).cache_key == keys[0]


@pytest.mark.parametrize(
    ("source", "invalidates"),
    [
        ("backends/openvino/blocks.py", True),
        ("modelfile/architecture.py", True),
        ("backends/spec.py", True),
        ("network/blocks.py", False),
    ],
)
def test_key_depends_on_graph_builder_sources_and_not_on_their_location(package_copy, monkeypatch, source, invalidates):
    original_key = OpenVinoDetector(open_model(), 512).cache_key
    monkeypatch.setattr(
        detector, "hash_imported_sources", partial(hash_imported_sources, package_directory=package_copy)
    )
    assert OpenVinoDetector(open_model(), 512).cache_key == original_key
    with (package_copy / source).open("a") as file:
        file.write("EDITED = True\n")
    assert (OpenVinoDetector(open_model(), 512).cache_key != original_key) == invalidates


def test_missing_graph_builder_source_is_an_error(package_copy):
    (package_copy / "backends" / "openvino" / "blocks.py").unlink()
    with pytest.raises(FileNotFoundError):
        hash_imported_sources(detector.__name__, package_copy)


def test_hashed_sources_include_every_module_that_the_graph_builder_loads():
    script = f"import sys, {detector.__name__}\nfor name in sys.modules:\n"
    script += "    if name.startswith('semageo.'): print(sys.modules[name].__file__)"
    output = subprocess.check_output([sys.executable, "-P", "-c", script], text=True)
    loaded = {Path(line).resolve() for line in output.splitlines() if not line.endswith("__init__.py")}
    assert len(loaded) > 10
    assert loaded <= {path.resolve() for path in list_imported_sources(detector.__name__)}
