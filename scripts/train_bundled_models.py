"""Continue training the default model and, with --fast, distil the fast model from it in the same steps.

usage: python scripts/train_bundled_models.py DEFAULT DATA OUTPUT_DIRECTORY --minutes N [--fast FAST] [options]

DATA is the output of prepare_training_data.py. The fast model has the default model's backbone, so it reuses each
batch, the backbone's features and the default model's outputs, and does not affect the default model's gradients. The
same command resumes. --size s first widens the model. The results keep their thresholds, have no calibration, and have
their stride-32 level pruned.
"""

import argparse
import logging
import threading
from dataclasses import replace
from pathlib import Path

import torch

from semageo.datasets.chips import preload_chips
from semageo.datasets.description import read_datasets
from semageo.modelfile.calibration import Calibration
from semageo.modelfile.file import open_model, save_model
from semageo.network.devices import get_torch_device
from semageo.network.pyramids import BACKBONE_STAGES
from semageo.network.weights import export_weights, load_network
from semageo.training.batches import TrainingBatchDataset
from semageo.training.checkpoint import TrainingProgress, describe_run, load_checkpoint, save_checkpoint
from semageo.training.distillation import Teacher, TeacherTargets
from semageo.training.initialization import build_initial_network
from semageo.training.loop import PeriodicAction, run_steps
from semageo.training.recipe import Recipe, TrainingLimits
from semageo.training.trainer import Trainer, disable_malloc_trim

DATASET_NAMES = ("overhead", "xview", "ships", "background")
RECIPE = Recipe(
    batch_size=12,
    mosaic=0.6,
    class_weight=2.0,
    class_balance_exponent=0.3,
    hard_example_probability=0.0,
    synthetic_augmentation_probability=0.05,
    large_object_probability=0.08,
)
STUDENT_LR_SCALE = 1.6
PRUNED_LOGIT = -30.0
STUDENT_PREFIX = "student/"
SAVE_INTERVAL_SECONDS = 120
CACHE_BYTES = 8 * 2**30


def prune_network(network):
    """Give `network` negligible scores at stride 32, so that stride 16 learns the largest objects, and return it."""
    layer = network.head.list_class_output_layers()[-1].requires_grad_(False)
    layer.weight.zero_()
    layer.bias.fill_(PRUNED_LOGIT)
    # Training skips the layers that only this level uses.
    if len(network.fusion) == len(network.strides):
        network.fusion[-1].requires_grad_(False).forward = lambda levels: levels[-1].detach()
    else:
        for name in ("down4", "b5", "p5"):
            network.pyramid.get_submodule(name).requires_grad_(False).register_forward_hook(lambda _, x, y: y.detach())
    return network


class StudentTrainer(Trainer):
    """Takes its backbone's features and its teacher's outputs from `recordings`, one dict per shard."""

    def __init__(self, network, recipe, device, teacher, recordings):
        super().__init__(network, replace(recipe, freezes_backbone=True), device, teacher)
        self._recordings, self._local = recordings, threading.local()
        for replica in self._networks:
            for name in BACKBONE_STAGES:
                getattr(replica.pyramid, name).forward = lambda _, name=name: self._local.recording[name]

    def _compute_gradients(self, shard_index, batch):
        self._local.recording = self._recordings[shard_index]
        return super()._compute_gradients(shard_index, batch)

    def _run_teacher(self, teacher, images, dense_outputs):
        recording, levels = self._local.recording, range(len(teacher.network.strides))
        features = [recording["features", level] for level in levels]
        return TeacherTargets(teacher, (features, [recording["logits", level].permute(0, 2, 3, 1) for level in levels]))


class JointTrainer(Trainer):
    """Trains a network, and after each step its `student` on the same batch."""

    def __init__(self, network, student_network, recipe, device):
        super().__init__(network, recipe, device)
        recordings = [{} for _ in self._networks]
        for replica, recording in zip(self._networks, recordings, strict=True):
            modules = {name: getattr(replica.pyramid, name) for name in BACKBONE_STAGES}
            for level, (fusion, branch) in enumerate(zip(replica.fusion, replica.head.class_branches, strict=True)):
                modules |= {("features", level): fusion, ("logits", level): branch}
            for key, module in modules.items():
                module.register_forward_hook(
                    lambda _, inputs, output, key=key, recording=recording: recording.update({key: output.detach()})
                )
        teacher = Teacher(self.ema_model, list(range(network.class_count)))
        self.student = StudentTrainer(student_network, recipe, device, teacher, recordings)
        self.student.class_weights = self.class_weights

    def __exit__(self, *error):
        self.student.__exit__(*error)
        super().__exit__(*error)

    def step(self, batch, step, learning_rate):
        losses = super().step(batch, step, learning_rate)
        self.student.step(batch, step, STUDENT_LR_SCALE * learning_rate)
        return losses

    def get_state(self):
        return super().get_state() | {STUDENT_PREFIX + name: x for name, x in self.student.get_state().items()}

    def load_state(self, tensors):
        super().load_state(tensors)
        self.student.load_state(
            {name.removeprefix(STUDENT_PREFIX): x for name, x in tensors.items() if name.startswith(STUDENT_PREFIX)}
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    for name in ("default", "data", "output_directory", "--fast"):
        parser.add_argument(name, type=Path)
    parser.add_argument("--minutes", type=float, required=True)
    parser.add_argument("--weights", type=float, nargs=len(DATASET_NAMES), default=[1, 2, 0.5, 3])
    parser.add_argument("--learning-rate", type=float, default=0.0005)
    parser.add_argument("--constant-lr-fraction", type=float, default=0.15)
    parser.add_argument("--unaugmented-probability", type=float, default=0.0)
    parser.add_argument("--batch-size", type=int, default=RECIPE.batch_size)
    parser.add_argument("--crop-size", type=int, default=RECIPE.crop_size)
    parser.add_argument("--size", choices=["s"])
    parser.add_argument("--device", default="auto")
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    if arguments.size and arguments.fast:
        parser.error("--fast shares the backbone of size n; leave out --size or --fast")
    logging.basicConfig(format="%(asctime)s %(message)s")
    logging.getLogger("semageo").setLevel(logging.INFO)
    disable_malloc_trim()

    default, fast = open_model(arguments.default), arguments.fast and open_model(arguments.fast)
    settings = {name: value for name, value in vars(arguments).items() if hasattr(RECIPE, name)}
    recipe, device, metadata = replace(RECIPE, **settings), get_torch_device(arguments.device), default.metadata
    if arguments.size:
        metadata = replace(metadata, architecture=replace(metadata.architecture, size=arguments.size))
    network = build_initial_network(metadata.architecture, metadata.class_names, metadata.oriented, default)
    prune_network(network)
    data = read_datasets([arguments.data / name / "data.yaml" for name in DATASET_NAMES], arguments.weights, ("train",))
    shapes = [entry.shape for entry in metadata.classes]
    batches = TrainingBatchDataset(preload_chips(data.train, CACHE_BYTES), shapes, recipe, None, metadata.resolution)
    arguments.output_directory.mkdir(exist_ok=True)
    checkpoint_path = arguments.output_directory / "training.checkpoint"
    description, progress = describe_run(data, metadata.architecture, recipe, default), TrainingProgress()

    student = fast and prune_network(load_network(fast))
    with JointTrainer(network, student, recipe, device) if fast else Trainer(network, recipe, device) as trainer:
        if checkpoint_path.exists():
            progress, tensors, _ = load_checkpoint(checkpoint_path, description)
            trainer.load_state(tensors)
        trainer.class_weights.copy_(torch.from_numpy(batches.compute_class_weights()))

        def save_state():
            save_checkpoint(checkpoint_path, description, progress, trainer.get_state())
            weights = export_weights(trainer.ema_model)
            save_model(arguments.output_directory / "default.safetensors", metadata, weights, Calibration())
            if fast:
                backbone = {name: array for name, array in weights.items() if name.split(".")[1] in BACKBONE_STAGES}
                weights = export_weights(trainer.student.ema_model) | backbone
                save_model(arguments.output_directory / "fast.safetensors", fast.metadata, weights, Calibration())

        actions = [PeriodicAction(SAVE_INTERVAL_SECONDS, save_state)]
        run_steps(trainer, batches, TrainingLimits(arguments.minutes), progress, actions, show_progress=False)
        save_state()


if __name__ == "__main__":
    main()
