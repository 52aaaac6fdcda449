"""The errors and warnings that semageo reports to its users. Their messages never contain URL credentials."""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar

from semageo.urls import redact

_OPTION_PATTERN = re.compile(r"(?<![^\s(])(?:--([a-z]+(?:-[a-z]+)*)|-o)(?![\w/-]|\.\w)")
_PARAMETER_BY_OPTION = {"-o": "output", "--from": "from_model"}
_parameter_names: ContextVar[Mapping[str, str]] = ContextVar("parameter_names")


@contextmanager
def use_parameter_names(names: Mapping[str, str]) -> Iterator[None]:
    """Make messages use the text for each parameter in place of its option. The outermost context takes precedence."""
    token = _parameter_names.set(_parameter_names.get(names))
    try:
        yield
    finally:
        _parameter_names.reset(token)


def rename_options(message: str) -> str:
    """Replace each option in `message`, such as `--tile-size`, with its parameter, if one is in use."""
    names = _parameter_names.get({})

    def get_name(match: re.Match[str]) -> str:
        name = _PARAMETER_BY_OPTION.get(match[0]) or match[1].replace("-", "_")
        return names.get(name, match[0])

    return _OPTION_PATTERN.sub(get_name, message)


class _RedactedMessage(Exception):
    def __init__(self, message: str) -> None:
        super().__init__(rename_options(redact(message)))


class SemageoError(_RedactedMessage):
    """An error that the user can fix. The message is one line, and names the cause and the remedy."""


class SemageoWarning(_RedactedMessage, UserWarning):
    """Reports an assumption that semageo made, or an input that it skipped."""


def format_error(error: BaseException) -> str:
    """Return the message of `error` on one line without a final period, for embedding in another message."""
    text = error.strerror if isinstance(error, OSError) and error.strerror else str(error)
    return " ".join(text.split()).rstrip(".")


def describe_failure(name: str, error: Exception) -> str:
    """Return why scene `name` failed. An unexpected error gives only its type: its text may hold a credential."""
    if isinstance(error, SemageoError):
        return str(error)
    return f"{name} could not be processed ({type(error).__name__}); check that it opens in QGIS"
