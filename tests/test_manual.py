"""Every example under docs/ runs. `example_inputs` writes the files that it names.

The Python blocks of a page run in order, in one namespace. Each `semageo` command runs alone; one that needs a server
is only parsed. Commands of other programs are not run.
"""

import ast
import re
import shlex
import shutil
import textwrap
from dataclasses import replace
from pathlib import Path

import geopandas
import pytest
from example_inputs import write_input
from PIL import Image
from scenes import ROOT

import semageo
from semageo.cli.main import semageo as program
from semageo.training import run
from semageo.training.recipe import TrainingLimits

PAGES = sorted([*ROOT.glob("docs/*.md"), ROOT / "models" / "README.md"])
WALKTHROUGH = ROOT / "docs" / "walkthrough.md"
"""Its commands run in order, on the files in examples/."""
OUTPUT_OPTIONS = ("-o", "--output", "--zip", "--profile", "--checkpoint")
WRITING_FUNCTIONS = ("detect_to_file", "train")
"""Their second argument is an output."""


def find_code_blocks(page, languages):
    blocks = re.findall(r"^ *```(\w*)\n(.*?)^ *```", page.read_text("utf-8"), re.DOTALL | re.MULTILINE)
    return [textwrap.dedent(code) for language, code in blocks if language in languages]


def list_commands(page):
    script = "".join(find_code_blocks(page, ("", "sh", "bash", "shell", "console"))).replace("\\\n", " ")
    return [shlex.split(line, comments=True) for line in re.findall(r"^(?:\$ )?semageo (.*)", script, re.MULTILINE)]


def list_input_names(code):
    """Return the string literals of `code` that are not the output of a call."""
    nodes, outputs = list(ast.walk(ast.parse(code))), []
    for call in (node for node in nodes if isinstance(node, ast.Call)):
        name = getattr(call.func, "attr", "")
        outputs += call.args[1:2] if name in WRITING_FUNCTIONS else call.args[:1] if name.startswith("to_") else []
        outputs += [keyword.value for keyword in call.keywords if keyword.arg == "output"]
    literals = [node for node in nodes if isinstance(node, ast.Constant) and isinstance(node.value, str)]
    return {node.value for node in literals} - {node.value for node in literals if node in outputs}


COMMANDS = [
    pytest.param(command, id=f"{page.stem}: {' '.join(command)}")
    for page in PAGES
    if page != WALKTHROUGH
    for command in list_commands(page)
]
PYTHON_PAGES = [page for page in PAGES if find_code_blocks(page, ("python",))]


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("QGIS_CUSTOM_CONFIG_PATH", str(tmp_path / "qgis"))


@pytest.fixture(autouse=True)
def short_training(monkeypatch):
    """Train for one small step, whatever limit the example gives."""
    train = run.train

    def train_one_step(data, output, config, **options):
        recipe = replace(config.recipe, batch_size=2, crop_size=64, hard_example_probability=0)
        return train(data, output, replace(config, limits=TrainingLimits(steps=1), recipe=recipe), **options)

    monkeypatch.setattr(run, "train", train_one_step)
    monkeypatch.setattr(run, "CALIBRATION_BATCH_COUNT", 1)


def test_examples_are_found():
    assert len(COMMANDS) > 15
    assert ROOT / "docs" / "python.md" in PYTHON_PAGES


@pytest.mark.parametrize("command", COMMANDS)
def test_command_runs(command, cli):
    name, *arguments = command
    if any("://" in argument or argument.startswith("cuda") for argument in arguments):
        assert program.commands[name].make_context(name, arguments).params
        return
    for previous, argument in zip(command, arguments, strict=False):
        if previous not in OUTPUT_OPTIONS:
            write_input(argument)
    cli(*command)


def test_walkthrough_finds_vehicles_that_were_drawn(tmp_path, monkeypatch, cli):
    monkeypatch.chdir(tmp_path / "examples" / "parking")
    for command in list_commands(WALKTHROUGH):
        assert "the map lacks" not in cli(*command).err
    counts = geopandas.read_file("counts.gpkg")
    assert counts["date"].tolist() == ["2024-05-06", "2024-06-03"] * 3
    assert counts["vehicle"].tolist() == pytest.approx([33, 25, 32, 50, 8, 6], abs=2)
    changes = geopandas.read_file("changes.gpkg", layer="changes")["change"].value_counts()
    assert changes[["arrived", "left"]].tolist() == pytest.approx([23, 15], abs=2)
    assert Path("counts.pdf").read_bytes().startswith(b"%PDF")
    assert Image.open("changes.png").width > 2000


@pytest.mark.parametrize("page", PYTHON_PAGES, ids=lambda page: page.stem)
def test_python_blocks_run(page):
    namespace = {"semageo": semageo}
    for code in find_code_blocks(page, ("python",)):
        for name in list_input_names(code):
            write_input(name)
        exec(compile(code, str(page), "exec"), namespace)
