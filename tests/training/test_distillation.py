import copy

import geopandas
import numpy as np
import pytest
import torch
from chip_data import SMALL_RUN, load_batches
from scenes import EXAMPLE, EXAMPLE_LABELS

import semageo
from semageo.modelfile.architecture import Architecture
from semageo.modelfile.file import open_model
from semageo.network.model import SemaYolo
from semageo.training.distillation import Teacher, TeacherTargets
from semageo.training.kept_classes import limit_to_parent_thresholds
from semageo.training.loss import compute_detection_loss
from semageo.training.recipe import Recipe


def build_confident_network():
    torch.manual_seed(0)
    network = SemaYolo(Architecture("sle"), 2, oriented=True).eval()
    for layer in network.head.list_class_output_layers():
        torch.nn.init.constant_(layer.bias, 0)
    return network


def compute_gradient_norm(network, teacher, batch):
    images = torch.rand(2, 3, 64, 64, generator=torch.manual_seed(1))
    targets = TeacherTargets(teacher, teacher.network.forward_dense(images))
    loss = compute_detection_loss(network, network.forward_dense(images), batch, 1.0, torch.ones(2), targets).sum()
    gradients = torch.autograd.grad(loss, list(network.parameters()), materialize_grads=True)
    return torch.cat([gradient.flatten() for gradient in gradients]).norm()


@pytest.mark.parametrize(
    "name", ["class_branches.0.4.bias", "box_branches.0.dfl_conv.bias", "box_branches.0.orientation.bias"]
)
def test_without_labels_only_a_difference_from_the_teacher_has_a_gradient(bar_dataset, name):
    batch = load_batches(bar_dataset, Recipe(batch_size=2, crop_size=64, mosaic=0))[0]
    batch.labeled_mask[:] = 0
    batch = batch._replace(**{field: getattr(batch, field)[:0] for field in batch._fields[2:]})
    network = build_confident_network()
    teacher = Teacher(copy.deepcopy(network).requires_grad_(False), [0, 1])
    assert compute_gradient_norm(network, teacher, batch) < 1e-4
    network.head.get_parameter(name).data[0] += 1
    assert compute_gradient_norm(network, teacher, batch) > 1e-2


def test_teacher_scores_are_zero_on_objects_of_an_added_class():
    logits = [torch.zeros(1, 1, 3, 2)]
    targets = TeacherTargets(Teacher(build_confident_network(), [1, None]), ([], logits))
    targets.exclude_unknown_objects(torch.tensor([0, 1]), torch.tensor([1, 0]))
    label_scores = torch.tensor([[0, 0.75], [0, 0], [0, 0]])
    scores, weights = targets.blend_class_targets(label_scores, torch.tensor([[0, 1]] * 3, dtype=torch.uint8))
    assert scores.tolist() == [[0, 0.75], [0.5, 0], [0.5, 0]]
    assert (weights > 0).all()


def test_teacher_passes_on_its_licence_and_is_part_of_the_checkpoint(bar_dataset, tmp_path, cli):
    command = ["train", bar_dataset, "-o", tmp_path / "m.safetensors", "--steps", 2, "--overwrite", *SMALL_RUN]
    command += ["--checkpoint", tmp_path / "checkpoint", "--variant", "sle"]
    assert "has none of the classes bar, no" in cli.run_expecting_error(*command, "--teacher", "sema-yolo-n")
    (bar_dataset / "data.yaml").write_text("train: images/train\nval: images/val\nnames: [ship]\n")
    assert "strides differ" in cli.run_expecting_error(*command, "--teacher", "sema-yolo-n", "--variant", "baseline")
    cli(*command, "--teacher", "sema-yolo-n")
    assert open_model(tmp_path / "m.safetensors").metadata.licence == open_model().metadata.licence
    assert "different teacher" in cli.run_expecting_error(*command)


def test_added_class_is_learnt_and_the_others_are_kept(bar_dataset, tmp_path):
    with pytest.warns(semageo.SemageoWarning, match="too few"):
        result = semageo.train(
            bar_dataset, tmp_path / "m.safetensors", keep_classes=True, steps=80, batch_size=2, crop_size=64, mosaic=0
        )
    before, after = open_model().metadata, open_model(result.output).metadata
    assert after.class_names == [*before.class_names, "bar", "no"]
    assert after.classes[:5] == before.classes
    assert result.metrics.classes[5].ap50 > 0.5
    expected, found = (semageo.detect(EXAMPLE, model=model) for model in ("sema-yolo-n", result.output))
    counts = [frame["class"].value_counts().reindex(before.class_names, fill_value=0) for frame in (expected, found)]
    assert np.abs(counts[0] - counts[1]).sum() <= 0.15 * len(expected)


def test_added_class_that_covers_a_kept_class_gives_a_warning(tmp_path, cli):
    labels = geopandas.read_file(EXAMPLE_LABELS)
    labels[labels["class"] == "small-vehicle"].assign(**{"class": "taxi"}).to_file(tmp_path / "taxis.gpkg")
    command = ["train", EXAMPLE, "--labels", tmp_path / "taxis.gpkg", "-o", tmp_path / "m.safetensors", "--steps", 1]
    assert "so taxi may replace that class" in cli(*command, "--keep-classes", *SMALL_RUN).err
    assert len(open_model(tmp_path / "m.safetensors").metadata.classes) == 6


def test_added_class_has_at_most_the_threshold_of_its_parent():
    thresholds = {"truck": 0.3, "bus": 0.5, "van": 0.2, "pool": 0.6}
    assert limit_to_parent_thresholds(thresholds, {1: 0, 2: 0}) == thresholds | {"bus": 0.3}


@pytest.mark.parametrize("option", [("--from", "none"), ("--resolution", 0.1), ("--size", "s")])
def test_keep_classes_refuses_another_network(bar_dataset, tmp_path, cli, option):
    message = cli.run_expecting_error("train", bar_dataset, "-o", tmp_path / "m", "--keep-classes", *option)
    assert "keeps the starting model's network" in message
