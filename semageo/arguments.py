"""Argument validation. Each function returns the value as a built-in type, or raises `SemageoError`.

`name` is the parameter, or its command-line option: `public_function` renames options for Python callers.
"""

import math
import os
import reprlib
from collections.abc import Callable, Collection, Iterable, Mapping
from numbers import Integral, Real
from typing import Any, NoReturn, TypeVar

from semageo.errors import SemageoError
from semageo.urls import redact

T = TypeVar("T")
MAX_VALUE_LENGTH = 120


def format_value(value: Any) -> str:
    """Return `value` for a one-line message. An array, a table or a long value is given by its type."""
    type_name = type(value).__name__
    if shape := getattr(value, "shape", None):
        return f"{type_name} of shape {shape}"
    text = redact(repr(value) if isinstance(value, str | os.PathLike) else reprlib.repr(value))
    return text if len(text) <= MAX_VALUE_LENGTH and "\n" not in text else type_name


def reject_argument(name: str, expected: str, value: Any) -> NoReturn:
    raise SemageoError(f"{name} must be {expected}, got {format_value(value)}")


def _describe_range(minimum: float, maximum: float) -> str:
    if maximum < math.inf:
        return f" between {minimum} and {maximum}"
    return f" of at least {minimum}" if minimum > -math.inf else ""


def is_finite_number(value: Any) -> bool:
    if isinstance(value, int):
        return not isinstance(value, bool) and value.bit_length() <= 64
    return isinstance(value, Real) and math.isfinite(value)


def check_number(name: str, value: Any, minimum: float = -math.inf, maximum: float = math.inf) -> float:
    if not is_finite_number(value) or not minimum <= value <= maximum:
        reject_argument(name, f"a finite number{_describe_range(minimum, maximum)}", value)
    return float(value)


def check_positive(name: str, value: Any) -> float:
    if not is_finite_number(value) or value <= 0:
        reject_argument(name, "a finite number above 0", value)
    return float(value)


def check_integer(name: str, value: Any, minimum: float = -math.inf, maximum: float = math.inf) -> int:
    if not is_finite_number(value) or value != int(value) or not minimum <= value <= maximum:
        reject_argument(name, f"an integer{_describe_range(minimum, maximum)}", value)
    return int(value)


def check_flag(name: str, value: Any) -> bool:
    """Accept a bool, also NumPy's, and 0 or 1. None is False."""
    if value is None:
        return False
    is_integral = isinstance(value, Integral) or type(value).__name__ == "bool"
    if not is_integral or value not in (0, 1):
        reject_argument(name, "True or False", value)
    return bool(value)


def check_text(name: str, value: Any) -> str:
    if not isinstance(value, str):
        reject_argument(name, "a string", value)
    return str(value)


def check_choice(name: str, value: Any, choices: Collection[str]) -> str:
    if not isinstance(value, str) or value not in choices:
        reject_argument(name, f"one of {', '.join(choices)}", value)
    return str(value)


def check_path(name: str, value: Any) -> str:
    """Accept a path or URL, as a non-empty string or a path-like object."""
    path = os.fspath(value) if isinstance(value, str | os.PathLike) else None
    if not isinstance(path, str) or not path or "\0" in path:
        reject_argument(name, "a path", value)
    return path


def check_list(name: str, value: Any, check_item: Callable[[str, Any], T]) -> list[T]:
    """Accept any iterable but a string, a mapping or a table, and apply `check_item` to each item."""
    if isinstance(value, str | bytes | Mapping) or not isinstance(value, Iterable) or getattr(value, "ndim", 1) != 1:
        reject_argument(name, "a list", value)
    return [check_item(f"each item of {name}", item) for item in value]


def check_paths(name: str, value: Any) -> list[str]:
    """Accept one path, or an iterable of them."""
    if isinstance(value, str | bytes) or not isinstance(value, Iterable):
        return [check_path(name, value)]
    return check_list(name, value, check_path)


def check_optional(check: Callable[..., T], name: str, value: Any, *constraints: Any) -> T | None:
    """Return None for None, and otherwise `check(name, value, *constraints)`."""
    return None if value is None else check(name, value, *constraints)
