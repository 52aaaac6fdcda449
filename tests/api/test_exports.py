import inspect
import pkgutil
import subprocess
import sys
from dataclasses import fields
from importlib.metadata import version

import click
import pytest

import semageo
from semageo.api.options import DetectionOptions
from semageo.cli.main import semageo as program
from semageo.config import DetectionConfig

FUNCTION_NAMES = [name for name in semageo.__all__ if inspect.isfunction(getattr(semageo, name))]


def test_no_submodule_shadows_an_export():
    assert not {module.name for module in pkgutil.iter_modules(semageo.__path__)} & set(semageo.__all__)
    assert set(semageo.__all__) <= set(dir(semageo))


def test_version_matches_distribution():
    assert semageo.__version__ == version("semageo")


@pytest.mark.parametrize("name", FUNCTION_NAMES)
def test_signature_is_explicit_and_typed(name):
    signature = inspect.signature(getattr(semageo, name))
    assert signature.return_annotation is not signature.empty
    for parameter in signature.parameters.values():
        assert parameter.kind not in (parameter.VAR_KEYWORD, parameter.VAR_POSITIONAL)
        assert parameter.annotation is not parameter.empty


@pytest.mark.parametrize(
    ("command", "function"),
    [("detect", "detect_to_file"), ("inspect", "inspect"), ("evaluate", "evaluate"), ("train", "train")],
)
def test_each_option_is_a_keyword(command, function):
    options = [parameter for parameter in program.commands[command].params if isinstance(parameter, click.Option)]
    keywords = {option.opts[-1][2:].replace("-", "_").replace("from", "from_model") for option in options}
    assert keywords - {"json", "quiet"} <= set(inspect.signature(getattr(semageo, function)).parameters)


def test_options_cover_config():
    assert set(DetectionOptions.__annotations__) == {field.name for field in fields(DetectionConfig)}


def test_import_loads_no_large_library():
    script = "import sys, semageo; semageo.train, semageo.evaluate; print(*sys.modules)"
    modules = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout.split()
    assert not {"rasterio", "pyogrio", "shapely", "openvino", "torch", "pandas"} & set(modules)
