"""Distillation: the outputs of a frozen teacher network as targets for the network in training."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from semageo.network.model import DenseOutputs, SemaYolo

MIN_BOX_SCORE = 0.15
"""The teacher's box is a target at anchors where one of its classes has this score."""
LABELED_TEACHER_FRACTION = 0.6
"""The teacher's fraction of a class target where that class is labelled. Elsewhere it is 1."""
KEPT_OBJECT_WEIGHT = 4.0
"""With classes that the teacher lacks, this factor on the class loss of its objects keeps them in their classes."""
BOX_WEIGHT = 6.0
ORIENTATION_WEIGHT = 1.0


class Teacher(NamedTuple):
    network: SemaYolo
    """In evaluation mode, with the strides of the network in training."""
    class_indices: Sequence[int | None]
    """For each class in training, the teacher's index of it, or None if the teacher lacks it."""
    shares_features: bool = False
    """The network in training is the teacher's up to its head, and only that head is trained."""


class TeacherTargets:
    """A teacher's outputs for one batch. Anchors are indexed by level, then by image, row and column."""

    def __init__(self, teacher: Teacher, dense_outputs: DenseOutputs) -> None:
        self._head = teacher.network.head
        self._levels, level_logits = dense_outputs
        scores = torch.cat([x.flatten(0, 2) for x in level_logits]).float().sigmoid()
        self._has_unknown_classes = None in teacher.class_indices
        self._is_known = scores.new_tensor([index is not None for index in teacher.class_indices], dtype=torch.bool)
        self._scores = scores[:, [index or 0 for index in teacher.class_indices]] * self._is_known

    def exclude_unknown_objects(self, anchor_indices: Tensor, class_ids: Tensor) -> None:
        """Zero the scores at anchors on labelled objects of a class that the teacher lacks, and so mistakes."""
        self._scores[anchor_indices[~self._is_known[class_ids]]] = 0

    def compute_box_weights(self) -> Tensor:
        """Return the weight `(anchors,)` of the teacher's box: its top score, or 0 under `MIN_BOX_SCORE`."""
        return F.threshold(self._scores.amax(1), MIN_BOX_SCORE, 0)

    def blend_class_targets(self, label_scores: Tensor, labeled_mask: Tensor) -> tuple[Tensor, Tensor]:
        """Return the class targets and the weights of their loss. All four tensors are `(anchors, classes)`."""
        fractions = torch.where(labeled_mask > 0, LABELED_TEACHER_FRACTION, 1.0) * self._is_known
        weights = (labeled_mask | self._is_known).float()
        if self._has_unknown_classes:
            weights *= torch.where(self.compute_box_weights() > 0, KEPT_OBJECT_WEIGHT, 1.0)[:, None]
        return label_scores.lerp(self._scores, fractions), weights

    def compute_box_losses(
        self, level_masks: Sequence[Tensor], distance_logits: Tensor, orientations: Tensor
    ) -> Tensor:
        """Return a loss per row of `Head.regress_sparse`: the sides' KL divergence, plus L1 on the orientation."""
        with torch.no_grad():
            target_logits, target_orientations = self._head.regress_sparse(self._levels, level_masks)
        predicted, expected = (logits.float().log_softmax(2) for logits in (distance_logits, target_logits))
        losses = BOX_WEIGHT * F.kl_div(predicted, expected, reduction="none", log_target=True).sum(2).mean(1)
        if orientations.shape == target_orientations.shape:
            errors = F.smooth_l1_loss(orientations.float(), target_orientations.float(), reduction="none", beta=0.05)
            losses = losses + ORIENTATION_WEIGHT * errors.sum(1)
        return losses
