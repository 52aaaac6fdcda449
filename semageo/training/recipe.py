"""The settings of a training run, and its schedule."""

from dataclasses import dataclass

from semageo.errors import SemageoError
from semageo.modelfile.architecture import COARSEST_STRIDE

WARM_UP_STEPS = 60


@dataclass(frozen=True)
class Recipe:
    """The hyperparameters of a run. The defaults suit a CPU."""

    optimizer: str = "muon"
    learning_rate: float = 0.002
    batch_size: int = 8
    crop_size: int = 320
    mosaic: float = 0.8
    """The fraction of images that are made of four crops."""
    class_weight: float = 1.0
    class_balance_exponent: float = 0.4
    """A class's weight in the loss is its inverse frequency in the batches, to this power."""
    hard_example_probability: float = 0.4
    """The fraction of crops that contain an error of the starting model."""
    synthetic_augmentation_probability: float = 0.0
    """The fraction of crops that get object transparency or distractors."""
    large_object_probability: float = 0.0
    """The fraction of images that are one crop of a large object, which the crops of a mosaic are too small to show."""
    unaugmented_probability: float = 0.0
    """The fraction of crops that skip photometric and synthetic augmentation, free rotation and most scale jitter."""
    constant_lr_fraction: float = 0.4
    """The fraction of the run before the learning rate starts to decay."""
    pretrained_blend_ratio: float = 0.0
    """The starting model's weight in the result, if it has every class. Blending limits overfitting to few labels."""
    freezes_backbone: bool = False
    """Leave the weights and batch norm statistics of the backbone, up to stride 16, as they are."""
    seed: int = 0

    def __post_init__(self) -> None:
        if self.crop_size % COARSEST_STRIDE or not 64 <= self.crop_size <= 2048:
            raise SemageoError(f"--crop-size must be a multiple of 32 between 64 and 2048, got {self.crop_size}")

    def get_learning_rate(self, step: int, completed_fraction: float) -> float:
        """Return the learning rate: linear warm-up, a constant phase, then linear decay to 2%."""
        decay = min(1.0, (1 - completed_fraction) / (1 - self.constant_lr_fraction))
        return self.learning_rate * min(1.0, (step + 1) / WARM_UP_STEPS) * max(decay, 0.02)


RECIPES = {
    "cpu": Recipe(),
    "tune": Recipe(learning_rate=0.0006, constant_lr_fraction=0.2, pretrained_blend_ratio=0.5),
    "add": Recipe(constant_lr_fraction=0.2, hard_example_probability=0.5),
    "distil": Recipe(
        learning_rate=0.001,
        batch_size=12,
        mosaic=0.6,
        class_weight=2.5,
        hard_example_probability=0.0,
        constant_lr_fraction=0.3,
        freezes_backbone=True,
    ),
    "gpu": Recipe(batch_size=32, crop_size=512, mosaic=0.6),
    "gpu-long": Recipe(
        learning_rate=0.003,
        batch_size=64,
        crop_size=512,
        mosaic=0.75,
        class_weight=2.5,
        class_balance_exponent=0.3,
        hard_example_probability=0.0,
        large_object_probability=0.06,
        constant_lr_fraction=0.25,
    ),
    "paper": Recipe(
        optimizer="sgd",
        learning_rate=0.01,
        batch_size=16,
        crop_size=512,
        class_weight=0.5,
        class_balance_exponent=0.0,
        hard_example_probability=0.0,
        constant_lr_fraction=0.0,
    ),
}


@dataclass(frozen=True)
class TrainingLimits:
    """A run ends at the first of its limits. Minutes count training steps only, over all its resumptions."""

    minutes: float | None = None
    steps: int | None = None

    def get_progress(self, step: int, seconds: float) -> float:
        """Return the completed fraction of the run. It reaches 1 at the first limit."""
        step_fraction = step / self.steps if self.steps else 0.0
        time_fraction = seconds / 60 / self.minutes if self.minutes else 0.0
        return max(step_fraction, time_fraction)
