"""The network that a run starts with."""

from collections.abc import Collection, Sequence

from torch import nn

from semageo.datasets.chips import ChipDataset
from semageo.datasets.orientation import find_outlined_classes, get_default_shape
from semageo.errors import SemageoError
from semageo.modelfile.architecture import Architecture
from semageo.modelfile.class_names import ClassIndex
from semageo.modelfile.file import ModelFile
from semageo.modelfile.metadata import Shape
from semageo.network.model import SemaYolo
from semageo.network.weights import fold_batch_norms, load_network
from semageo.network.widening import widen_weights
from semageo.training.distillation import Teacher


def match_classes(names: Sequence[str], start_model: ModelFile | None) -> list[int | None]:
    """Return, for each name, the index of that class in the starting model, or None if it lacks the class."""
    class_index = ClassIndex(start_model.metadata.class_names if start_model else [])
    return [class_index.find_id(name) for name in names]


def choose_shapes(data: ChipDataset, start_model: ModelFile | None) -> list[Shape | None]:
    """Return each class's shape. It is None where neither outlines nor the starting model give an orientation."""
    outlined_classes = find_outlined_classes(data.train)
    start_indices = match_classes(data.class_names, start_model)
    shapes = []
    for class_id, (name, index) in enumerate(zip(data.class_names, start_indices, strict=True)):
        inherited = start_model.metadata.classes[index].shape if start_model and index is not None else None
        shapes.append(inherited or (get_default_shape(name) if class_id in outlined_classes else None))
    return shapes


def check_start_architecture(architecture: Architecture, start_model: ModelFile) -> None:
    """Refuse an architecture that the starting model's weights cannot initialize."""
    start_architecture = start_model.metadata.architecture
    variant, size = start_architecture.variant, start_architecture.size
    is_widening = size == "n" and architecture == Architecture(variant, "s")
    if architecture != start_architecture and not is_widening:
        raise SemageoError(
            f"{start_model.path.name} is variant {variant}, size {size}, and only size n can be widened to s; "
            "leave out --size and --variant, or give --from none"
        )


def load_teacher(model: ModelFile, architecture: Architecture, names: Sequence[str], shares_features: bool) -> Teacher:
    """Return `model` as the teacher of a network with this architecture and these classes."""
    if architecture.components.sle != model.metadata.architecture.components.sle:
        raise SemageoError(
            f"the teacher {model.path.name} is variant {model.metadata.architecture.variant}, whose strides differ "
            f"from those of variant {architecture.variant}; give another --teacher or --variant"
        )
    class_indices = match_classes(names, model)
    if set(class_indices) == {None}:
        raise SemageoError(
            f"the teacher {model.path.name} has none of the classes {', '.join(names)}; leave out --teacher"
        )
    return Teacher(fold_batch_norms(load_network(model)), class_indices, shares_features)


def _copy_class_outputs(source: nn.Module, target: nn.Module, indices: Sequence[int | None]) -> None:
    for name, tensor in target.state_dict().items():
        source_tensor = source.get_parameter(name).detach()
        if tensor.shape[1:] == source_tensor.shape[1:]:
            for class_id, index in enumerate(indices):
                if index is not None:
                    tensor[class_id] = source_tensor[index]


def copy_matching_tensors(source: SemaYolo, target: SemaYolo, excluded: Collection[nn.Module] = ()) -> None:
    """Copy each tensor that has the same name and shape in both networks, except those of `target`'s `excluded`."""
    source_tensors = source.state_dict()
    for name, tensor in target.state_dict().items():
        is_excluded = target.get_submodule(name.rpartition(".")[0]) in excluded
        if name in source_tensors and source_tensors[name].shape == tensor.shape and not is_excluded:
            tensor.copy_(source_tensors[name])


def build_initial_network(
    architecture: Architecture, names: Sequence[str], oriented: bool, start_model: ModelFile | None
) -> SemaYolo:
    """Return random weights, or the starting model's with new outputs for the classes that it lacks."""
    network = SemaYolo(architecture, len(names), fast=True, oriented=oriented)
    if start_model is None:
        return network
    source = load_network(start_model)
    if architecture != start_model.metadata.architecture:
        narrow, source = (
            source,
            SemaYolo(architecture, source.class_count, fast=True, oriented=start_model.metadata.oriented),
        )
        widen_weights(narrow, source)
    class_outputs = network.head.list_class_output_layers()
    copy_matching_tensors(source, network, class_outputs)
    for source_layer, layer in zip(source.head.list_class_output_layers(), class_outputs, strict=True):
        _copy_class_outputs(source_layer, layer, match_classes(names, start_model))
    return network


def blend_weights(network: SemaYolo, other: SemaYolo, ratio: float, excluded: Collection[str] = ()) -> None:
    """Move weights by `ratio` towards another network's (Wortsman et al., 2022), except the tensors `excluded`."""
    other_tensors = other.state_dict()
    for name, tensor in network.state_dict().items():
        if tensor.is_floating_point() and name not in excluded:
            tensor.lerp_(other_tensors[name].to(tensor.device), ratio)
