"""The `score` argument: one minimum score for all classes, or one per class."""

from collections.abc import Mapping, Sequence
from typing import Any

from semageo.arguments import check_number, check_text, is_finite_number, reject_argument
from semageo.errors import SemageoError
from semageo.modelfile.class_names import ClassIndex

OTHER_CLASSES = "*"
"""The key of the score of every class that has no key of its own."""

Score = float | Mapping[str, float]


def check_score(score: Any, minimum: float) -> Score | None:
    """Return `score` as a float or a dict, each value between `minimum` and 1."""
    if score is None or is_finite_number(score):
        return score if score is None else check_number("--score", score, minimum, 1)
    if not hasattr(score, "items"):
        reject_argument("--score", f"a number between {minimum} and 1, or one per class name", score)
    return {
        check_text("each key of --score", name).strip(): check_number(f"--score of {name}", value, minimum, 1)
        for name, value in score.items()
    }


def resolve_scores(score: Score | None, class_names: Sequence[str]) -> dict[str, float]:
    """Return the score of each of `class_names` that `score` applies to."""
    if not isinstance(score, Mapping):
        return {} if score is None else dict.fromkeys(class_names, score)
    class_index = ClassIndex(class_names)
    scores = resolve_scores(score.get(OTHER_CLASSES), class_names)
    keys_by_class: dict[str, str] = {}
    for key in (key for key in score if key != OTHER_CLASSES):
        if key not in class_index:
            raise SemageoError(f"--score names the unknown class {key!r}; choose from {', '.join(class_names)}")
        class_name = class_names[class_index[key]]
        if score[keys_by_class.setdefault(class_name, key)] != score[key]:
            raise SemageoError(f"--score has two values for one class, {keys_by_class[class_name]!r} and {key!r}")
        scores[class_name] = score[key]
    return {name: scores[name] for name in class_names if name in scores}
