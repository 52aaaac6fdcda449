"""A whole training run, from a data set to a model file."""

import logging
from dataclasses import dataclass, field, replace
from pathlib import Path

import torch

from semageo.datasets.chips import Chip, ChipDataset, preload_chips
from semageo.datasets.orientation import find_outlined_classes
from semageo.errors import SemageoError
from semageo.evaluation.metrics import DetectionMetrics, compute_metrics
from semageo.files import check_output
from semageo.inputs.protection import check_inputs_preserved
from semageo.modelfile.architecture import Architecture
from semageo.modelfile.calibration import Calibration
from semageo.modelfile.class_names import normalize_class_name
from semageo.modelfile.file import ModelFile, save_model
from semageo.modelfile.metadata import ClassInfo, ModelMetadata, Shape
from semageo.network.calibration import calibrate_network
from semageo.network.devices import get_torch_device, move_to_device
from semageo.network.model import SemaYolo
from semageo.network.weights import export_weights
from semageo.training.batches import TrainingBatchDataset
from semageo.training.checkpoint import TrainingProgress, describe_run, load_checkpoint, save_checkpoint
from semageo.training.hard_examples import COARSE_DOWNSAMPLE_FACTOR, HardExamples, mine_hard_examples
from semageo.training.initialization import (
    blend_weights,
    build_initial_network,
    check_start_architecture,
    choose_shapes,
    load_teacher,
    match_classes,
)
from semageo.training.kept_classes import (
    add_model_classes,
    copy_parent_outputs,
    find_parent_classes,
    limit_to_parent_thresholds,
)
from semageo.training.loop import PeriodicAction, run_steps
from semageo.training.pseudo_labels import add_pseudo_labels
from semageo.training.recipe import Recipe, TrainingLimits
from semageo.training.thresholds import choose_thresholds
from semageo.training.trainer import Trainer, disable_malloc_trim
from semageo.training.validation import detect_in_chips

log = logging.getLogger(__name__)

CHECKPOINT_INTERVAL_SECONDS = 60.0
CALIBRATION_BATCH_COUNT = 8
"""The minimum. A longer run offers a batch per step, of which calibration takes as many as it needs."""
MIN_PROBE_CHIP_COUNT = 1000
"""A probe is tested on crops of the chips that it was fitted on, which says little if they are few."""
HARD_EXAMPLES_KEY = "hard_examples"

# The plausible range of a box's longer side for each class, with a margin.
# Round objects under 4 m are far more often parasols than tanks.
SIZE_RANGES_M = {
    "small-vehicle": (1.5, 12.0),
    "large-vehicle": (3.0, 45.0),
    "ship": (2.0, 500.0),
    "airplane": (6.0, 110.0),
    "storage-tank": (4.0, 140.0),
}


@dataclass(frozen=True)
class TrainingConfig:
    """What to train, and for how long."""

    limits: TrainingLimits
    recipe: Recipe = field(default_factory=Recipe)
    architecture: Architecture = field(default_factory=Architecture)
    start_model: ModelFile | None = None
    """A model to start from. Its licence terms carry over."""
    teacher: ModelFile | None = None
    """A model whose outputs are targets beside the labels. Its licence terms carry over."""
    keep_classes: bool = False
    """Give the result the classes of the starting model too. That model is then the teacher."""
    resolution: float | None = None
    licence: str = ""
    device: str = "auto"
    compiled: bool = False
    """Compile the network before the first step, on CUDA only."""
    cache_gib: float = 4.0
    validate_minutes: float = 30.0

    def list_source_models(self) -> list[ModelFile]:
        return [model for model in (self.start_model, self.teacher) if model]


def _build_metadata(config: TrainingConfig, thresholds: dict[str, float], shapes: list[Shape | None]) -> ModelMetadata:
    classes = tuple(
        ClassInfo(name, threshold, SIZE_RANGES_M.get(normalize_class_name(name)), shape)
        for (name, threshold), shape in zip(thresholds.items(), shapes, strict=True)
    )
    licences = [config.licence, *(model.metadata.licence for model in config.list_source_models())]
    terms = dict.fromkeys(filter(None, licences))
    return ModelMetadata(config.architecture, classes, config.resolution, " ".join(terms))


def _check_paths(data: ChipDataset, config: TrainingConfig, output: Path, checkpoint: Path, overwrite: bool) -> None:
    check_output(output, overwrite=overwrite)
    check_output(checkpoint, overwrite=True)
    if checkpoint.resolve() == output.resolve():
        raise SemageoError(f"--checkpoint and --output are both {output}; give --checkpoint another path")
    model_paths = [model.path for model in config.list_source_models()]
    check_inputs_preserved([output, checkpoint], files=[*data.list_files(), *model_paths])


def _mine_at_both_scales(network: SemaYolo, chips: list[Chip], progress: bool) -> HardExamples:
    log.info("mining hard examples with the starting model")
    fine = mine_hard_examples(detect_in_chips(network, chips, progress))
    coarse = mine_hard_examples(detect_in_chips(network, chips, progress, COARSE_DOWNSAMPLE_FACTOR), is_coarse=True)
    return HardExamples.concatenate([fine, coarse])


def _build_network(config: TrainingConfig, class_names: list[str], shapes: list[Shape | None]) -> SemaYolo:
    torch.manual_seed(config.recipe.seed)
    return build_initial_network(config.architecture, class_names, any(shapes), config.start_model)


def _distill_orientation(
    batches: TrainingBatchDataset,
    config: TrainingConfig,
    class_names: list[str],
    shapes: list[Shape | None],
    progress: bool,
) -> None:
    """Add the starting model's rotated boxes to the targets of `batches`, for oriented classes without outlines."""
    outlined_classes = find_outlined_classes(batches.chips)
    inherited = [None if class_id in outlined_classes else shape for class_id, shape in enumerate(shapes)]
    indices = [index for index, chip in enumerate(batches.chips) if any(inherited[k] for k in chip.outlines.class_ids)]
    if not indices:
        return
    log.info("estimating the orientation of plain boxes with the starting model")
    network = move_to_device(_build_network(config, class_names, shapes), get_torch_device(config.device)).eval()
    chips = [batches.chips[index] for index in indices]
    for index, chip, result in zip(indices, chips, detect_in_chips(network, chips, progress), strict=True):
        batches.orientations[index] = add_pseudo_labels(batches.orientations[index], chip, result, inherited)


def _blend_with_start_model(
    network: SemaYolo, config: TrainingConfig, class_names: list[str], shapes: list[Shape | None]
) -> None:
    """Blend the starting model into `network`, if the recipe asks for it and that model has every class."""
    start_model, ratio = config.start_model, config.recipe.pretrained_blend_ratio
    if start_model and ratio and None not in match_classes(class_names, start_model):
        untrained_tensors = [] if start_model.metadata.oriented else network.list_orientation_tensors()
        blend_weights(network, _build_network(config, class_names, shapes), ratio, untrained_tensors)


def _list_start_thresholds(class_names: list[str], start_model: ModelFile | None) -> list[float | None]:
    classes = start_model.metadata.classes if start_model else ()
    return [None if index is None else classes[index].threshold for index in match_classes(class_names, start_model)]


def _calibrate(
    network: SemaYolo, batches: TrainingBatchDataset, config: TrainingConfig, step_count: int
) -> Calibration:
    if config.start_model and config.keep_classes:
        # The ranges hold for the frozen layers. These chips need not show the kept classes.
        return Calibration(config.start_model.load_calibration().ranges)
    images = (batches[index].images.numpy() for index in range(max(step_count, CALIBRATION_BATCH_COUNT)))
    calibration = calibrate_network(network, images)
    return calibration if len(batches.chips) >= MIN_PROBE_CHIP_COUNT else replace(calibration, probes={})


def train(
    data: ChipDataset,
    output: Path,
    config: TrainingConfig,
    *,
    checkpoint: Path | None = None,
    overwrite: bool = False,
    progress: bool = False,
) -> DetectionMetrics:
    """Train, resuming from the checkpoint if there is one, and write the model. Returns its validation metrics.

    A named `checkpoint` is kept at the end. The default one, beside the output, is removed.
    """
    checkpoint_path = checkpoint or output.with_name(output.name + ".checkpoint")
    _check_paths(data, config, output, checkpoint_path, overwrite)
    if config.start_model:
        check_start_architecture(config.architecture, config.start_model)
    teacher_model, teacher = config.teacher, None
    if config.keep_classes and config.start_model:
        data, teacher_model = add_model_classes(data, config.start_model), config.start_model
    if teacher_model:
        teacher = load_teacher(teacher_model, config.architecture, data.class_names, config.keep_classes)
    device = get_torch_device(config.device)
    if config.compiled and device.type != "cuda":
        raise SemageoError(f"compiling needs CUDA, and this run is on {device}; leave out --compile")
    description = describe_run(data, config.architecture, config.recipe, config.start_model, teacher_model)
    start_digest = description["start"]
    run_progress, saved_tensors = TrainingProgress(), dict[str, torch.Tensor]()
    if checkpoint_path.exists():
        run_progress, saved_tensors, description["start"] = load_checkpoint(checkpoint_path, description)

    disable_malloc_trim()
    log.info("reading %d training and %d validation chips", len(data.train), len(data.val))
    preload_chips(data.val, 0)
    chips = preload_chips(data.train, config.cache_gib * 2**30)
    shapes = choose_shapes(data, config.start_model)

    with Trainer(_build_network(config, data.class_names, shapes), config.recipe, device, teacher) as trainer:
        parent_ids, hard_examples = dict[int, int](), HardExamples.empty()
        if teacher and config.keep_classes:
            log.info("finding the objects of the starting model's classes")
            start_results = detect_in_chips(teacher.network, chips, progress)
            parent_ids, hard_examples = find_parent_classes(
                data.class_names, teacher.network.class_count, start_results
            )
        if saved_tensors:
            trainer.load_state(saved_tensors)
            if HARD_EXAMPLES_KEY in saved_tensors:
                hard_examples = HardExamples.from_array(saved_tensors[HARD_EXAMPLES_KEY].clone().numpy())
            saved_tensors.clear()
            log.info("resuming at step %d from %s", run_progress.step, checkpoint_path)
        elif config.keep_classes:
            copy_parent_outputs(trainer.network, parent_ids)
        elif config.start_model and config.recipe.hard_example_probability:
            hard_examples = _mine_at_both_scales(trainer.ema_model, chips, progress)
        batches = TrainingBatchDataset(chips, shapes, config.recipe, hard_examples, config.resolution)
        _distill_orientation(batches, config, data.class_names, shapes, progress)
        trainer.class_weights.copy_(torch.from_numpy(batches.compute_class_weights()))
        if config.compiled:
            log.info("compiling the network")
            trainer.compile(batches[0])

        def save_state() -> None:
            tensors = trainer.get_state() | {HARD_EXAMPLES_KEY: torch.from_numpy(hard_examples.to_array())}
            save_checkpoint(checkpoint_path, description, run_progress, tensors)

        def log_validation() -> None:
            metrics = compute_metrics(detect_in_chips(trainer.ema_model, data.val, progress), data.class_names)
            means = metrics.mean("ap50"), metrics.mean("ap50_95")
            log.info("step %d: mAP50 %.3f, mAP50-95 %.3f", run_progress.step, *means)

        periodic_actions = [
            PeriodicAction(CHECKPOINT_INTERVAL_SECONDS, save_state),
            PeriodicAction(config.validate_minutes * 60, log_validation),
        ]
        run_steps(trainer, batches, config.limits, run_progress, periodic_actions, progress)
        save_state()

    network = trainer.ema_model
    # A run that started from retired default weights is not blended with their replacement.
    if description["start"] == start_digest:
        _blend_with_start_model(network, config, data.class_names, shapes)
    # Validation and calibration use the weights at their stored precision.
    weights = export_weights(network)
    network.load_state_dict({name: torch.from_numpy(array) for name, array in weights.items()})
    results = list(detect_in_chips(network, data.val, progress))
    start_thresholds = _list_start_thresholds(data.class_names, config.start_model)
    thresholds = choose_thresholds(compute_metrics(results, data.class_names), start_thresholds, run_progress.step)
    thresholds = limit_to_parent_thresholds(thresholds, parent_ids)
    calibration = _calibrate(network, batches, config, run_progress.step)
    check_output(output, overwrite=overwrite)  # It may have appeared during the run.
    save_model(output, _build_metadata(config, thresholds, shapes), weights, calibration)
    if checkpoint is None:
        checkpoint_path.unlink()
    return compute_metrics(results, data.class_names, thresholds)
