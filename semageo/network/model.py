"""The whole network, in every size and variant."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from semageo.modelfile.architecture import Architecture
from semageo.network.blocks import LayerFactory, build_conv3
from semageo.network.fusion import ASFF, FastASFF
from semageo.network.head import DFL_BIN_COUNT, BoxBranch, Head, decode_dfl
from semageo.network.pyramids import BaselinePyramid, ShallowPyramid
from semageo.network.rfa import FastRFAConv, RFAConv

DenseOutputs = tuple[list[Tensor], list[Tensor]]
"""Per pyramid level, the features `(N, channels, h, w)` and the class logits `(N, h, w, class_count)`."""


class SemaYolo(nn.Module):
    """The detector network. Its input is RGB float `(N, 3, H, W)` in [0, 1], with H and W multiples of 32.

    `fast` selects the optimized forms of RFAConv and ASFF, which have the same weights and results.
    `oriented` adds an orientation layer to each box branch.
    """

    def __init__(
        self, architecture: Architecture, class_count: int, *, fast: bool = False, oriented: bool = False
    ) -> None:
        super().__init__()
        components = architecture.components
        rfa, asff = (FastRFAConv, FastASFF) if fast else (RFAConv, ASFF)
        top_down_factory: LayerFactory = rfa if components.rfa else build_conv3
        self.pyramid = (
            ShallowPyramid(architecture, top_down_factory) if components.sle else BaselinePyramid(architecture)
        )
        widths = self.pyramid.widths
        self.strides = self.pyramid.strides
        self.class_count = class_count
        self.oriented = oriented
        self._fusion_start_levels = components.fusion_start_levels
        self.fusion = nn.ModuleList(
            asff(widths[start : start + 3], level - start, global_context=components.fusion == "gcp-asff")
            for level, start in enumerate(self._fusion_start_levels)
        )
        self.head = Head(widths, class_count, oriented)

    def list_orientation_tensors(self) -> list[str]:
        """Return the state dict keys of the orientation layers, which files of format 1 lack."""
        return [
            key
            for name, branch in self.named_modules()
            if isinstance(branch, BoxBranch) and branch.orientation is not None
            for key in branch.orientation.state_dict(prefix=f"{name}.orientation.")
        ]

    def forward_features(self, images: Tensor) -> list[Tensor]:
        """Return the head's input `(N, channels, h, w)` for each pyramid level, finest first."""
        return self.fuse_levels(self.pyramid(images))

    def fuse_levels(self, levels: list[Tensor]) -> list[Tensor]:
        pairs = zip(self.fusion, self._fusion_start_levels, strict=True)
        return [*(fuse(levels[start : start + 3]) for fuse, start in pairs), *levels[len(self.fusion) :]]

    def forward(self, images: Tensor) -> tuple[list[Tensor], list[Tensor]]:
        """Return per level the class logits `(N, h, w, class_count)` and distance logits `(N, h, w, 4 * bins)`."""
        levels = self.forward_features(images)
        distance_logits = [
            branch(x)[:, : 4 * DFL_BIN_COUNT].permute(0, 2, 3, 1)
            for branch, x in zip(self.head.box_branches, levels, strict=True)
        ]
        return self.head.compute_class_logits(levels), distance_logits

    def forward_dense(self, images: Tensor) -> DenseOutputs:
        """Run the static-shape part of the network: everything but the box branches."""
        levels = self.forward_features(images)
        return levels, self.head.compute_class_logits(levels)

    def predict_candidates(self, images: Tensor, min_score: Tensor) -> tuple[Tensor, ...]:
        return self.select_candidates(*self.forward_dense(images), min_score)

    def select_candidates(self, levels: list[Tensor], logits: list[Tensor], min_score: Tensor) -> tuple[Tensor, ...]:
        """Return the anchors whose top class score reaches `min_score`, as the arguments of `decode_predictions`.

        Those are rows of image index, row, column and stride `(count, 4)`, distances in strides `(count, 4)`, class
        logits `(count, class_count)` and, if the network is oriented, the orientation layer's outputs.
        Anchors stay integers, because half precision cannot hold a position on a tile.
        """
        anchor_masks = [x.amax(3).float() >= torch.log(min_score / (1 - min_score)) for x in logits]
        anchor_indices = [mask.nonzero() for mask in anchor_masks]
        class_logits = torch.cat(
            [x[indices[:, 0], indices[:, 1], indices[:, 2]] for x, indices in zip(logits, anchor_indices, strict=True)]
        )
        anchor_indices = [
            F.pad(indices, (0, 1), value=stride) for indices, stride in zip(anchor_indices, self.strides, strict=True)
        ]
        distance_logits, orientations = self.head.regress_sparse(levels, anchor_masks)
        outputs = torch.cat(anchor_indices), decode_dfl(distance_logits), class_logits.float()
        return (*outputs, orientations.float()) if self.oriented else outputs
