import importlib
from dataclasses import replace

import pytest
import torch
from chip_data import SMALL_RUN

from semageo.datasets.description import read_dataset
from semageo.errors import SemageoError
from semageo.modelfile.architecture import Architecture
from semageo.modelfile.file import open_model
from semageo.training.checkpoint import TrainingProgress, describe_run, load_checkpoint, save_checkpoint
from semageo.training.initialization import build_initial_network
from semageo.training.recipe import Recipe
from semageo.training.trainer import Trainer

RELEASED_DEFAULT_DIGEST = "1374ea9a8618eb0b59b9a94e1413e64630bf8db3daf8cb77ab7e872892ebd783"
RECIPE = Recipe(batch_size=2, crop_size=64)


def describe_run_from(dataset_directory, digest):
    return describe_run(read_dataset(dataset_directory), Architecture(), RECIPE, replace(open_model(), digest=digest))


def test_run_from_retired_default_weights_resumes_with_new_default(bar_dataset, tmp_path, cli, monkeypatch):
    network = build_initial_network(Architecture(), ["bar", "no"], True, open_model())
    description = describe_run_from(bar_dataset, RELEASED_DEFAULT_DIGEST)
    with Trainer(network, RECIPE, torch.device("cpu")) as trainer:
        save_checkpoint(tmp_path / "state", description, TrainingProgress(1), trainer.get_state())
    # The same weights with other bytes stand for a later release's default model.
    new_default = replace(open_model(), digest="0" * 64)
    for module in ("semageo.api.training", "semageo.training.checkpoint"):
        monkeypatch.setattr(importlib.import_module(module), "open_model", lambda *names: new_default)
    options = ["--from", "sema-yolo-n", "--steps", 2, "--checkpoint", tmp_path / "state", *SMALL_RUN]
    cli("train", bar_dataset, "-o", tmp_path / "m.safetensors", *options)
    progress, _, start_digest = load_checkpoint(tmp_path / "state", description)
    assert (progress.step, start_digest) == (2, RELEASED_DEFAULT_DIGEST)


@pytest.mark.parametrize("is_saved_retired", [False, True])
def test_other_start_model_is_rejected(bar_dataset, tmp_path, is_saved_retired):
    digests = (RELEASED_DEFAULT_DIGEST, "1" * 64) if is_saved_retired else ("1" * 64, open_model().digest)
    saved, requested = (describe_run_from(bar_dataset, digest) for digest in digests)
    save_checkpoint(tmp_path / "state", saved, TrainingProgress(1), {})
    with pytest.raises(SemageoError, match="different start"):
        load_checkpoint(tmp_path / "state", requested)
