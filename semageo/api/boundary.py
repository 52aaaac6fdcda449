"""What every public function does at its boundary: it checks the keywords, and names parameters in its messages."""

import difflib
import functools
import inspect
from collections.abc import Callable
from dataclasses import fields
from typing import Any, ForwardRef, ParamSpec, TypeVar, get_args

from semageo.arguments import format_value
from semageo.config import DetectionConfig
from semageo.errors import SemageoError, format_error, rename_options, use_parameter_names

P = ParamSpec("P")
R = TypeVar("R")


class SignatureError(SemageoError, TypeError):
    """A call has an unknown keyword, or lacks an argument."""


def _expand_signature(function: Callable[..., Any]) -> inspect.Signature:
    """Return the signature with a parameter for each key of `**options: Unpack[...]`, for `help` and editors."""
    signature = inspect.signature(function)
    parameters = dict(signature.parameters)
    if options := parameters.pop("options", None):
        defaults = {field.name: field.default for field in fields(DetectionConfig)}
        for name, hint in get_args(options.annotation)[0].__annotations__.items():
            annotation = hint.__forward_arg__ if isinstance(hint, ForwardRef) else hint
            parameters[name] = options.replace(
                name=name, kind=inspect.Parameter.KEYWORD_ONLY, default=defaults[name], annotation=annotation
            )
    return signature.replace(parameters=list(parameters.values()))


def public_function(function: Callable[P, R]) -> Callable[P, R]:
    """Decorate a function that `semageo` exports.

    The library's messages name options, such as `--tile-size`. Unless a command is the caller, an option that matches
    a parameter of `function` is renamed to it. An `OSError` is raised as `SemageoError`.
    """
    signature = _expand_signature(function)
    names = {name: f"{name}=True" if item.annotation is bool else name for name, item in signature.parameters.items()}

    @functools.wraps(function)
    def call(*args: P.args, **kwargs: P.kwargs) -> R:
        for keyword in kwargs.keys() - names:
            hint = "".join(f"; did you mean {name}?" for name in difflib.get_close_matches(keyword, list(names), 1))
            value = format_value(kwargs[keyword])
            raise SignatureError(f"{function.__name__}() has no parameter {keyword}, got {keyword}={value}{hint}")
        try:
            signature.bind(*args, **kwargs)
        except TypeError as error:
            raise SignatureError(f"{function.__name__}(): {format_error(error)}") from None
        with use_parameter_names(names):
            try:
                return function(*args, **kwargs)
            except SemageoError as error:
                error.args = (rename_options(str(error)),)  # It may come from another thread or process.
                raise
            except OSError as error:
                raise SemageoError(str(error)) from None

    hints = {name: parameter.annotation for name, parameter in signature.parameters.items()}
    call.__annotations__ = hints | {"return": signature.return_annotation}
    call.__signature__ = signature  # type: ignore[attr-defined]
    return call
