"""The checkpoint file: a trainer's tensors in safetensors, with the run's description in its metadata."""

import hashlib
import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import safetensors
import safetensors.torch
from torch import Tensor

from semageo.datasets.annotations import ALL_CLASSES
from semageo.datasets.chips import ChipDataset
from semageo.errors import SemageoError
from semageo.files import atomic_write
from semageo.modelfile.architecture import Architecture
from semageo.modelfile.file import ModelFile, open_model
from semageo.modelfile.tensor_names import convert_to_module_names, convert_to_stored_names
from semageo.training.recipe import Recipe

FORMAT_VERSION = 2
RETIRED_DEFAULT_DIGESTS = {"1374ea9a8618eb0b59b9a94e1413e64630bf8db3daf8cb77ab7e872892ebd783"}
"""The default weights of earlier releases. The command that started a run from them now names newer weights."""
OPTIONAL_RUN_KEYS = ("teacher", "frozen backbone", "large objects", "unaugmented crops")
"""Settings that were off in a run whose checkpoint lacks their key."""


@dataclass
class TrainingProgress:
    """The steps and training time that a run has completed."""

    step: int = 0
    seconds: float = 0.0


def describe_run(
    data: ChipDataset,
    architecture: Architecture,
    recipe: Recipe,
    start_model: ModelFile | None,
    teacher: ModelFile | None = None,
) -> dict[str, Any]:
    """Return the settings that a checkpoint must share with a run to resume it. The keys are part of the format.

    The limits may differ, so that a run can be extended.
    """
    labels, sampling = hashlib.sha256(), hashlib.sha256()
    for chip in data.train:
        labels.update(chip.outlines.class_ids.tobytes() + chip.outlines.points.tobytes() + b"|")
        sampling.update(chip.ignored_regions.class_ids.tobytes() + chip.ignored_regions.points.tobytes())
        sampling.update(json.dumps([sorted(chip.incomplete_classes), chip.resolution, chip.weight]).encode())
    return {
        "classes": data.class_names,
        "labels": labels.hexdigest(),
        "weights or ignored regions": sampling.hexdigest(),
        "labelled area": any(ALL_CLASSES in chip.ignored_regions.class_ids for chip in data.train),
        "start": start_model and start_model.digest,
        "teacher": teacher and teacher.digest,
        "variant": architecture.variant,
        "size": architecture.size,
        "optimizer": recipe.optimizer,
        "learning_rate": recipe.learning_rate,
        "batch_size": recipe.batch_size,
        "crop_size": recipe.crop_size,
        "mosaic": recipe.mosaic,
        "class_weight": recipe.class_weight,
        "balance": recipe.class_balance_exponent,
        "review": recipe.hard_example_probability,
        "retouch": recipe.synthetic_augmentation_probability,
        "large objects": recipe.large_object_probability,
        "unaugmented crops": recipe.unaugmented_probability,
        "flat": recipe.constant_lr_fraction,
        "kept": recipe.pretrained_blend_ratio,
        "frozen backbone": recipe.freezes_backbone,
        "seed": recipe.seed,
    }


def save_checkpoint(path: Path, run: dict[str, Any], progress: TrainingProgress, tensors: dict[str, Tensor]) -> None:
    metadata = {
        "semageo-checkpoint": json.dumps(
            {"format": FORMAT_VERSION, "run": run, "step": progress.step, "seconds": progress.seconds}
        )
    }
    stored_tensors = convert_to_stored_names({name: tensor.cpu().contiguous() for name, tensor in tensors.items()})
    with atomic_write(path) as temp_path:
        temp_path.write_bytes(safetensors.torch.save(stored_tensors, metadata))


def load_checkpoint(path: Path, run: dict[str, Any]) -> tuple[TrainingProgress, dict[str, Tensor], str | None]:
    """Read a checkpoint from a run with the same description. Also returns the digest of the model it started from."""
    remedy = "delete it to start again, or choose another with --checkpoint"
    try:
        with safetensors.safe_open(path, "pt") as file:
            saved = json.loads(file.metadata()["semageo-checkpoint"])
        if saved["format"] > FORMAT_VERSION:
            raise SemageoError(f"{path} has checkpoint format {saved['format']}, from a newer semageo; upgrade semageo")
        changed = {key for key, value in saved["run"].items() if run.get(key) != value}
        changed |= {key for key in OPTIONAL_RUN_KEYS if run[key] and key not in saved["run"]}
        if saved["run"]["start"] in RETIRED_DEFAULT_DIGESTS and run["start"] == open_model().digest:
            changed.discard("start")
        if saved["format"] == 1 and run["labelled area"]:
            changed.discard("labels")  # Format 1 hashed labels that were clipped to the labelled area.
        if changed:
            raise SemageoError(f"{path} is from a run with different {', '.join(sorted(changed))}; {remedy}")
        tensors = convert_to_module_names(safetensors.torch.load(path.read_bytes()))
        return TrainingProgress(saved["step"], saved["seconds"]), tensors, saved["run"]["start"]
    except (safetensors.SafetensorError, OSError, KeyError, TypeError, ValueError) as error:
        raise SemageoError(f"{path} is not a complete semageo checkpoint; {remedy}") from error
