"""The training loss: CIoU and distribution focal loss on boxes, cross-entropy on classes, L1 on orientation."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional as F

from semageo.geometry.box_coder import decode_boxes, encode_boxes
from semageo.network.head import DFL_BIN_COUNT, decode_dfl
from semageo.network.model import DenseOutputs, SemaYolo
from semageo.network.orientation import encode_orientation
from semageo.training.assign import assign_targets, find_candidates
from semageo.training.batches import TrainingBatch
from semageo.training.crops import MASK_STRIDE_PX
from semageo.training.distillation import TeacherTargets

EPSILON = 1e-7
BOX_WEIGHT = 7.5
DISTRIBUTION_WEIGHT = 1.5
ANGLE_WEIGHT = 0.8
SIZE_WEIGHT = 1.5


def compute_iou_and_ciou(first: Tensor, second: Tensor) -> tuple[Tensor, Tensor]:
    """Return the IoU and the complete IoU (Zheng et al., 2020) of paired boxes `(count, 4)`."""
    sizes, other_sizes = first[:, 2:] - first[:, :2], second[:, 2:] - second[:, :2]
    intersection_sizes = torch.minimum(first[:, 2:], second[:, 2:]) - torch.maximum(first[:, :2], second[:, :2])
    enclosing_sizes = torch.maximum(first[:, 2:], second[:, 2:]) - torch.minimum(first[:, :2], second[:, :2])
    intersection = intersection_sizes.clamp(min=0).prod(1)
    iou = intersection / (sizes.prod(1) + other_sizes.prod(1) - intersection + EPSILON)
    center_offsets = (first[:, :2] + first[:, 2:] - second[:, :2] - second[:, 2:]) / 2
    distance_penalty = center_offsets.square().sum(1) / (enclosing_sizes.square().sum(1) + EPSILON)
    angle, other_angle = (torch.atan(s[:, 0] / (s[:, 1] + EPSILON)) for s in (sizes, other_sizes))
    aspect_penalty = (2 / math.pi * (angle - other_angle)).square()
    alpha = (aspect_penalty / (1 - iou + aspect_penalty + EPSILON)).detach()
    return iou, iou - distance_penalty - aspect_penalty * alpha


def compute_distribution_focal_loss(distance_logits: Tensor, distances: Tensor) -> Tensor:
    """Return each box's mean cross-entropy against the two bins around each target distance (Li et al., 2020).

    `distance_logits` is `(count, 4, DFL_BIN_COUNT)`, and `distances` is `(count, 4)` in strides.
    """
    distances = distances.clamp(0, DFL_BIN_COUNT - 1)[..., None]
    target = (1 - (distances - torch.arange(DFL_BIN_COUNT, device=distance_logits.device)).abs()).clamp(min=0)
    return -(target * distance_logits.log_softmax(2)).sum(2).mean(1)


def compute_orientation_loss(outputs: Tensor, rotated_boxes: Tensor, boxes: Tensor, weights: Tensor) -> Tensor:
    """Return each object's smooth L1 loss. `weights` is as `OrientationTargets.weights`.

    Where either side may be the axis, the target is the one nearer to the predicted axis.
    """
    targets = encode_orientation(rotated_boxes, boxes)
    is_swapped = (weights[:, 2:] > 0) & ((outputs[:, :2].detach() * targets[:, :2]).sum(1, keepdim=True) < 0)
    swapped_targets = torch.cat([-targets[:, :2], targets[:, 2:4].flip(1), targets[:, 4:]], 1)
    targets = torch.where(is_swapped, swapped_targets, targets)
    errors = F.smooth_l1_loss(outputs, targets, reduction="none", beta=0.05)
    double_angle, size, quadruple_angle = (part.sum(1) for part in errors.split([2, 4, 2], 1))
    return ANGLE_WEIGHT * weights[:, 0] * (double_angle + quadruple_angle / 3) + SIZE_WEIGHT * weights[:, 1] * size


def _sample_labeled_mask(mask: Tensor, strides: Sequence[int]) -> Tensor:
    """Return a batch's `labeled_mask` at the center of each anchor, shaped (anchors, classes)."""
    mask, steps = mask.permute(0, 2, 3, 1), [stride // MASK_STRIDE_PX for stride in strides]
    return torch.cat([mask[:, step // 2 :: step, step // 2 :: step].flatten(0, 2) for step in steps])


def compute_detection_loss(
    network: SemaYolo,
    dense_outputs: DenseOutputs,
    batch: TrainingBatch,
    class_loss_weight: float,
    class_weights: Tensor,
    teacher: TeacherTargets | None = None,
) -> Tensor:
    """Return the weighted box, distribution, class and orientation losses `(4,)` of `forward_dense`'s outputs.

    `class_weights` `(class_count,)` also scales each class's background loss, so that scores stay calibrated.
    The loss against the boxes of `teacher` is part of the distribution loss.
    """
    levels, level_logits = dense_outputs
    shapes = [x.shape[:3] for x in level_logits]
    logits = torch.cat([x.flatten(0, 2) for x in level_logits]).float()

    pairs = find_candidates(batch.image_indices, batch.boxes, shapes, network.strides)
    class_ids = batch.class_ids[pairs.object_indices]
    # Each pair's boxes are compared in strides, relative to the center of its anchor.
    target_boxes = batch.boxes[pairs.object_indices] / pairs.strides[:, None] - (pairs.cells + 0.5).repeat(1, 2)
    anchor_mask = torch.zeros(len(logits), dtype=torch.bool, device=logits.device)
    anchor_mask.index_fill_(0, pairs.anchor_indices, True)
    if teacher:
        teacher.exclude_unknown_objects(pairs.anchor_indices, class_ids)
        teacher_weights = teacher.compute_box_weights()
        anchor_mask |= teacher_weights > 0
    flat_masks = anchor_mask.split([shape.numel() for shape in shapes])
    level_masks = [mask.view(shape) for mask, shape in zip(flat_masks, shapes, strict=True)]
    distance_logits, orientations = network.head.regress_sparse(levels, level_masks)
    rows = anchor_mask.cumsum(0)[pairs.anchor_indices] - 1

    with torch.no_grad():
        iou, _ = compute_iou_and_ciou(decode_boxes(decode_dfl(distance_logits)[rows], 0, torch.cat), target_boxes)
        positives, positive_scores = assign_targets(
            pairs, logits[pairs.anchor_indices, class_ids].sigmoid(), iou, len(batch.boxes)
        )
        anchors, objects = pairs.anchor_indices[positives], pairs.object_indices[positives]
        rows, class_ids, target_boxes = rows[positives], class_ids[positives], target_boxes[positives]
        target_scores = torch.zeros_like(logits)
        target_scores[anchors, class_ids] = positive_scores
        # An anchor on a labelled object is known to show no other class.
        logit_weights = _sample_labeled_mask(batch.labeled_mask, network.strides).index_fill_(0, anchors, 1)
        weights = positive_scores * class_weights[class_ids]

    total_weight, teacher_loss = weights.sum(), logits.new_zeros(())
    if teacher:
        target_scores, logit_weights = teacher.blend_class_targets(target_scores, logit_weights)
        teacher_weights = teacher_weights[anchor_mask]
        teacher_loss = (teacher_weights * teacher.compute_box_losses(level_masks, distance_logits, orientations)).sum()
        total_weight = total_weight.maximum(teacher_weights.sum())

    distance_logits = distance_logits.index_select(0, rows).float()
    _, complete_iou = compute_iou_and_ciou(decode_boxes(decode_dfl(distance_logits), 0, torch.cat), target_boxes)
    target_distances = encode_boxes(target_boxes, 0, torch.cat)
    distribution_loss = (weights * compute_distribution_focal_loss(distance_logits, target_distances)).sum()
    logit_weights = logit_weights * class_weights
    orientation_losses = torch.zeros_like(weights)
    if orientations.shape[1]:
        targets = batch.rotated_boxes[objects], batch.boxes[objects], batch.orientation_weights[objects]
        orientation_losses = compute_orientation_loss(orientations.index_select(0, rows).float(), *targets)
    terms = [
        BOX_WEIGHT * (weights * (1 - complete_iou)).sum(),
        DISTRIBUTION_WEIGHT * distribution_loss + teacher_loss,
        class_loss_weight * F.binary_cross_entropy_with_logits(logits, target_scores, logit_weights, reduction="sum"),
        (weights * orientation_losses).sum(),
    ]
    return torch.stack(terms) / total_weight.clamp(min=1)
