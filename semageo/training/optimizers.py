"""The optimizers: Muon (Jordan et al., 2024) with AdamW, or the paper's SGD."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim import SGD, AdamW, Optimizer

NEWTON_SCHULZ_COEFFICIENTS = (3.4445, -4.7750, 2.0315)
VECTOR_LR_SCALE = 4.0
"""Gains and biases are ten times the size of kernel weights, and barely change at the kernels' learning rate."""


def orthogonalize(matrices: Sequence[Tensor]) -> list[Tensor]:
    """Bring the singular values of wide matrices of one height near 1, by five Newton-Schulz steps.

    The steps run on one stack of the small Gram matrices, so each wide one is multiplied twice and not ten times.
    """
    a, b, c = NEWTON_SCHULZ_COEFFICIENTS
    gram = torch.stack([matrix @ matrix.T for matrix in matrices])
    squared_norms = gram.diagonal(0, 1, 2).sum(1)[:, None, None] + 1e-24
    gram = gram / squared_norms
    product = None
    for remaining in reversed(range(5)):
        factor = torch.baddbmm(gram, gram, gram, beta=b, alpha=c)
        factor.diagonal(0, 1, 2).add_(a)
        product = factor if product is None else factor @ product
        if remaining:
            gram = factor @ gram @ factor
    assert product is not None
    return [factor @ matrix for factor, matrix in zip(product * squared_norms.rsqrt(), matrices, strict=True)]


def _view_as_wide_matrix(kernel: Tensor) -> Tensor:
    """Return a view of a channels-last kernel, with no more rows than columns."""
    matrix = kernel.permute(0, 2, 3, 1).view(len(kernel), -1)
    return matrix.T if matrix.shape[0] > matrix.shape[1] else matrix


class Muon(Optimizer):
    """Nesterov momentum, orthogonalized per convolution kernel. torch's own takes only matrices, in bfloat16."""

    def __init__(self, kernels: list[nn.Parameter], lr: float) -> None:
        kernels_by_row_count = defaultdict(list)
        for kernel in kernels:
            kernels_by_row_count[len(_view_as_wide_matrix(kernel))].append(kernel)
        groups = [{"params": group} for group in kernels_by_row_count.values()]
        super().__init__(groups, {"lr": lr, "momentum": 0.9, "weight_decay": 0.05})

    @torch.no_grad()
    def step(self, closure: None = None) -> None:  # type: ignore[override]
        for group in self.param_groups:
            kernels = group["params"]
            for kernel in kernels:
                if not self.state[kernel]:
                    self.state[kernel]["velocity"] = torch.zeros_like(kernel)
            gradients, velocities = [k.grad for k in kernels], [self.state[k]["velocity"] for k in kernels]
            torch._foreach_lerp_(velocities, gradients, 1 - group["momentum"])
            directions = torch._foreach_lerp(gradients, velocities, group["momentum"])
            torch._foreach_mul_(kernels, 1 - group["lr"] * group["weight_decay"])
            for kernel, update in zip(kernels, orthogonalize([*map(_view_as_wide_matrix, directions)]), strict=True):
                _view_as_wide_matrix(kernel).sub_(update, alpha=group["lr"] * 0.3 * update.shape[1] ** 0.5)


def build_optimizers(network: nn.Module, name: str, learning_rate: float, thread_count: int) -> list[Optimizer]:
    """Return optimizers that partition the network's parameters, so that `thread_count` threads can step them."""
    parameters = [parameter for parameter in network.parameters() if parameter.requires_grad]
    if name == "sgd":
        groups: list[dict[str, Any]] = [
            {"params": [p for p in parameters if p.ndim > 1], "weight_decay": 5e-4},
            {"params": [p for p in parameters if p.ndim == 1]},
        ]
        return [SGD(groups, learning_rate, momentum=0.937, nesterov=True)]

    def is_wide_kernel(parameter: Tensor) -> bool:
        return parameter.ndim == 4 and min(parameter.shape[:2]) >= 8

    kernels = sorted(filter(is_wide_kernel, parameters), key=Tensor.numel)
    groups = [
        {"params": [p for p in parameters if p.ndim > 1 and not is_wide_kernel(p)]},
        {"params": [p for p in parameters if p.ndim == 1], "lr_scale": VECTOR_LR_SCALE},
    ]
    return [
        *(Muon(kernels[thread_index::thread_count], learning_rate) for thread_index in range(thread_count)),
        AdamW(groups, learning_rate, (0.9, 0.99), weight_decay=0.0, foreach=True),
    ]
