"""What the pipeline must know about a model, independent of its file format and of the device."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Self

from semageo.backends.base import BatchDetections
from semageo.backends.decoding import decode_predictions
from semageo.geometry.nms import DEFAULT_NMS, NmsConfig
from semageo.modelfile.metadata import ClassInfo, DetectorMetadata
from semageo.scores import Score, resolve_scores

SHIP_CLASS_NAME = "ship"


@dataclass(frozen=True)
class MergeConfig:
    """How detections of overlapping tiles are merged. The defaults are tuned for the bundled weights.

    A tolerance is its `_px` value in tile pixels, plus its `_fraction` of the box's side.
    """

    truncation_tolerance_px: float = 3.0
    """A box within this tolerance of an interior tile edge is truncated by it."""
    truncation_tolerance_fraction: float = 0.04
    ownership_tolerance_px: float = 5.0
    """Two tiles may locate one object this far apart, so both keep it near the middle of their overlap."""
    ownership_tolerance_fraction: float = 0.1
    min_coarse_length_px: float = 20
    """The coarse pass drops shorter boxes, measured in its own pixels."""

    stitch_iou: float = 0.4
    """Two fragments are stitched if their IoU within the overlap of their tiles exceeds this."""
    both_truncated_stitch_iou: float = 0.15
    """Replaces `stitch_iou` if both are truncated: the fragments of a diagonal object overlap little."""
    cross_class_stitch_iou: float = 0.6
    """Replaces both if the classes differ."""

    fragment_containment: float = 0.8
    """A fragment has more than this fraction of its area inside another box of its class."""
    min_fragment_length_px: float = 96
    """A contained box that is shorter, in grid pixels, is a separate object unless it is truncated."""
    min_whole_score_ratio: float = 0.5
    """A box of the coarse pass replaces a fragment if it has at least this fraction of the fragment's score."""
    cross_pass_iou: float = 0.5
    """Boxes of different passes are duplicates if their IoU exceeds this."""

    min_parent_length_px: float = 80
    """Only an object of this length, in grid pixels, has parts, such as an airliner's tail."""
    part_length_ratio: float = 0.2
    """A part is longer than this fraction of its parent."""
    part_containment: float = 0.6
    """A part has more than this fraction of its area inside its parent."""
    max_confident_parts: int = 2
    """A box with more confident parts encloses a group of objects, and does not suppress them."""
    confident_part_score_ratio: float = 0.7
    """A confident part has at least this fraction of its parent's score."""

    deck_class_names: tuple[str, ...] = (SHIP_CLASS_NAME, "storage-tank")
    """The classes that lifeboats, hatches, domes and helidecks on a ship are mistaken for."""
    min_ship_score: float = math.inf
    """A ship with this score suppresses objects on its deck. It is the model's threshold, even if overridden."""
    min_ship_score_ratio: float = 0.7
    """The ship must also have this fraction of the object's score."""
    deck_breadth_ratio: float = 0.8
    """The deck is this fraction of the rotated box's breadth, which leaves out boats moored alongside."""
    deck_containment: float = 0.7
    """An object on a deck has more than this fraction of its area inside it."""


@dataclass(frozen=True)
class DetectorSpec:
    """A model's input contract, output decoding and post-processing."""

    classes: tuple[ClassInfo, ...]
    """Indexed by `Detections.class_ids`."""
    resolution_m: float | None
    """The pixel size that the model was trained at, if known."""
    input_size_px: int
    """The side of a tile."""
    pixel_divisor: float
    """The model's input is uint8 RGB divided by this."""
    decode_outputs: Callable[..., BatchDetections]
    """Converts the model's output arrays to candidates, with positions in the batch as `tile_indices`."""
    supports_coarse_pass: bool
    """Whether the model was trained on downsampled imagery too."""
    nms: NmsConfig = DEFAULT_NMS
    merge: MergeConfig = MergeConfig()

    @classmethod
    def from_metadata(cls, metadata: DetectorMetadata, tile_size: int) -> Self:
        """Return the spec of a model that semageo trained."""
        thresholds = {class_info.name: class_info.threshold for class_info in metadata.classes}
        return cls(
            classes=metadata.classes,
            resolution_m=metadata.resolution,
            input_size_px=tile_size,
            pixel_divisor=255,
            decode_outputs=decode_predictions,
            supports_coarse_pass=True,
            merge=MergeConfig(min_ship_score=thresholds.get(SHIP_CLASS_NAME, math.inf)),
        )

    @property
    def class_names(self) -> list[str]:
        return [class_info.name for class_info in self.classes]

    def override_thresholds(self, score: Score | None) -> Self:
        """Return the spec with `score` as the threshold of each class that it applies to."""
        scores = resolve_scores(score, self.class_names)
        classes = (replace(info, threshold=scores.get(info.name, info.threshold)) for info in self.classes)
        return replace(self, classes=tuple(classes))
