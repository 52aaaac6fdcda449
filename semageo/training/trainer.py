"""One step of training, and the state that steps change."""

import copy
import ctypes
import platform
from collections.abc import Callable
from types import TracebackType
from typing import Self

import torch
from torch import Tensor, nn

from semageo.network.blocks import Conv
from semageo.network.devices import move_to_device, normalize_images
from semageo.network.model import DenseOutputs, SemaYolo
from semageo.network.pyramids import BACKBONE_STAGES
from semageo.training.batches import TrainingBatch
from semageo.training.distillation import Teacher, TeacherTargets
from semageo.training.loss import compute_detection_loss
from semageo.training.optimizers import build_optimizers
from semageo.training.recipe import Recipe
from semageo.training.thread_pool import TorchThreadPool

MIN_SHARD_SIZE = 4
MAX_GRAD_NORM = 10.0
EMA_DECAY = 0.998
GRAPH_WARM_UP_STEPS = 3

# Parameters of mallopt, from glibc's malloc.h.
M_TRIM_THRESHOLD = -1
M_MMAP_MAX = -4
M_ARENA_MAX = -8


def disable_malloc_trim() -> None:
    """Have glibc reuse each step's buffers. By default it unmaps them, and every step faults them in again."""
    if platform.libc_ver()[0] == "glibc":
        for option, value in ((M_TRIM_THRESHOLD, -1), (M_MMAP_MAX, 0), (M_ARENA_MAX, 1)):
            ctypes.CDLL(None).mallopt(option, value)


def _has_bfloat16(device: torch.device) -> bool:
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return device.type == "cpu" and bool(torch.cpu.get_capabilities().get("avx512_bf16"))


def _register_contiguous_gradient_hook(layer: nn.Module, inputs: object, output: Tensor) -> None:
    """A concatenation returns slices of its gradient, and SiLU's backward pass is three times slower on those."""
    if output.requires_grad:
        output.register_hook(lambda gradient: gradient.contiguous(memory_format=torch.channels_last))


def _forward_dense(network: SemaYolo, images: Tensor) -> DenseOutputs:
    return network.forward_dense(normalize_images(images))


def _list_float_tensors(network: SemaYolo) -> list[Tensor]:
    return [tensor for tensor in network.state_dict().values() if tensor.is_floating_point()]


class Trainer:
    """The network, its exponential moving average (EMA) and its optimizers.

    On a CPU the batch is split into shards, and each worker thread runs one on a replica of the network.
    Replicas share weights, not batch statistics.
    On a GPU nothing after the loss waits for the device, so the update is queued while the gradients are computed.
    """

    def __init__(self, network: SemaYolo, recipe: Recipe, device: torch.device, teacher: Teacher | None = None) -> None:
        self.recipe, self.device = recipe, device
        self._teacher = teacher and teacher._replace(network=move_to_device(teacher.network, device))
        self.network = move_to_device(network, device).train()
        if teacher and teacher.shares_features:
            self.network.eval().requires_grad_(False).head.requires_grad_()
        if recipe.freezes_backbone:
            for name in BACKBONE_STAGES:
                self.network.pyramid.get_submodule(name).eval().requires_grad_(False)
        self.ema_model: SemaYolo = copy.deepcopy(self.network).eval().requires_grad_(False)
        self._ema_tensors, self._network_tensors = (
            _list_float_tensors(self.ema_model),
            _list_float_tensors(self.network),
        )
        self._parameters = [parameter for parameter in self.network.parameters() if parameter.requires_grad]
        self._forward_dense: Callable[[SemaYolo, Tensor], DenseOutputs] = _forward_dense
        self.class_weights = torch.ones(network.class_count, device=device)
        """Each class's weight in the loss."""
        self._uses_bfloat16 = _has_bfloat16(device)
        for layer in self.network.modules():
            if isinstance(layer, Conv) and device.type == "cpu":
                layer.register_forward_hook(_register_contiguous_gradient_hook)

        self._pool = TorchThreadPool(recipe.batch_size // MIN_SHARD_SIZE if device.type == "cpu" else 1)
        # Compiled CUDA graphs belong to the thread that first imported their module.
        self._map = self._pool.map if device.type == "cpu" else map
        replicas = [
            copy.deepcopy(self.network, {id(p): p for p in self._parameters})
            for _ in range(self._pool.worker_count - 1)
        ]
        self._networks = [self.network, *replicas]
        self.optimizers = build_optimizers(
            self.network, recipe.optimizer, recipe.learning_rate, self._pool.worker_count
        )

        sizes = [parameter.numel() for parameter in self._parameters]
        self._gradient = torch.zeros(sum(sizes), device=device)
        self._gradient_views = [
            view.as_strided(parameter.shape, parameter.stride())
            for parameter, view in zip(self._parameters, self._gradient.split(sizes), strict=True)
        ]
        for parameter, view in zip(self._parameters, self._gradient_views, strict=True):
            parameter.grad = view

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error_type: type | None, error: BaseException | None, traceback: TracebackType | None) -> None:
        self._pool.shutdown()

    def _run_teacher(self, teacher: Teacher, images: Tensor, dense_outputs: DenseOutputs) -> TeacherTargets:
        if not teacher.shares_features:
            return TeacherTargets(teacher, self._forward_dense(teacher.network, images))
        levels, _ = dense_outputs
        return TeacherTargets(teacher, (levels, teacher.network.head.compute_class_logits(levels)))

    def _compute_gradients(self, shard_index: int, batch: TrainingBatch) -> tuple[Tensor, list[Tensor]]:
        network, shard_count = self._networks[shard_index], len(self._networks)
        batch = batch.select_shard(shard_index, shard_count).to(self.device)
        if self._forward_dense is not _forward_dense:
            torch.compiler.cudagraph_mark_step_begin()
        with torch.autocast(self.device.type, torch.bfloat16, enabled=self._uses_bfloat16):
            dense_outputs = self._forward_dense(network, batch.images)
            teacher_targets = self._teacher and self._run_teacher(self._teacher, batch.images, dense_outputs)
            losses = compute_detection_loss(
                network, dense_outputs, batch, self.recipe.class_weight, self.class_weights, teacher_targets
            )
        gradients = torch.autograd.grad(losses.sum() / shard_count, self._parameters, materialize_grads=True)
        return losses.detach() / shard_count, list(gradients)

    def compile(self, batch: TrainingBatch) -> None:
        """Fuse the network's kernels for batches shaped like this one, and record them as CUDA graphs."""
        self._forward_dense = torch.compile(_forward_dense, mode="reduce-overhead", dynamic=False)
        with torch.backends.cudnn.flags(enabled=True, benchmark=True):
            for _ in range(GRAPH_WARM_UP_STEPS):
                self._compute_gradients(0, batch)

    def step(self, batch: TrainingBatch, step: int, learning_rate: float) -> Tensor:
        """Update the weights from one batch, and return its box, distribution, class and orientation losses."""
        shards = list(
            self._map(lambda shard_index: self._compute_gradients(shard_index, batch), range(len(self._networks)))
        )
        torch._foreach_copy_(self._gradient_views, shards[0][1])
        for _, gradients in shards[1:]:
            torch._foreach_add_(self._gradient_views, gradients)
        # A gradient with an overflow anywhere becomes zero everywhere.
        self._gradient.mul_((MAX_GRAD_NORM / self._gradient.norm()).clamp(max=1)).nan_to_num_(0)
        for optimizer in self.optimizers:
            for group in optimizer.param_groups:
                group["lr"] = learning_rate * group.get("lr_scale", 1.0)
        list(self._map(lambda optimizer: optimizer.step(), self.optimizers))
        torch._foreach_lerp_(self._ema_tensors, self._network_tensors, 1 - min(EMA_DECAY, step / (step + 12)))
        return torch.stack([losses for losses, _ in shards]).sum(0)

    def get_state(self) -> dict[str, Tensor]:
        """Return every tensor that a step changes, by a name that does not depend on the thread count."""
        tensors = {f"network/{name}": tensor for name, tensor in self.network.state_dict().items()}
        tensors |= {f"ema_model/{name}": tensor for name, tensor in self.ema_model.state_dict().items()}
        for name, parameter in self.network.named_parameters():
            for optimizer in self.optimizers:
                tensors |= {
                    f"optimizer/{name}/{key}": value for key, value in optimizer.state.get(parameter, {}).items()
                }
        return tensors

    def load_state(self, tensors: dict[str, Tensor]) -> None:
        def select_prefix(prefix: str) -> dict[str, Tensor]:
            return {name.removeprefix(prefix): tensor for name, tensor in tensors.items() if name.startswith(prefix)}

        for prefix, network in (("network/", self.network), ("ema_model/", self.ema_model)):
            # Checkpoint format 1 has no orientation layers, which then keep their initial weights.
            initial = {name: network.get_parameter(name) for name in network.list_orientation_tensors()}
            network.load_state_dict(initial | select_prefix(prefix))
        optimizer_by_parameter = {
            p: optimizer for optimizer in self.optimizers for g in optimizer.param_groups for p in g["params"]
        }
        for name, parameter in self.network.named_parameters():
            for key, value in select_prefix(f"optimizer/{name}/").items():
                optimizer_by_parameter[parameter].state[parameter][key] = (
                    torch.empty_like(parameter).copy_(value) if value.ndim else value
                )
