"""Capturing GDAL's warnings, independently of the caller's logging configuration and warning filters.

GDAL reports a corrupt JPEG block in a TIFF only as a warning, which rasterio passes only to its loggers. A handler
would miss it under a raised level or `logging.disable`, and `warnings.catch_warnings` is not thread-safe. So while any
thread captures, the globals through which rasterio logs and warns are replaced by proxies. Other threads' messages
pass through unchanged.
"""

import logging
import threading
import warnings
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from typing import Any

from rasterio import _base, _env, _err, _io
from rasterio.errors import NotGeoreferencedWarning

from semageo.urls import redact

_messages: ContextVar[list[str] | None] = ContextVar("gdal_messages", default=None)


class _LoggerProxy(logging.LoggerAdapter[logging.Logger]):
    def log(self, level: int, msg: object, *args: object, **kwargs: Any) -> None:
        messages = _messages.get()
        if messages is None:
            self.logger.log(level, msg, *args, **kwargs)
        elif level >= logging.WARNING or self.logger.isEnabledFor(level):
            message = redact(str(msg) % args if args else str(msg))
            if level >= logging.WARNING:
                messages.append(message)
            self.logger.log(level, "%s", message, **kwargs)


class _WarningsProxy:
    def warn(self, message: Any, category: Any = None, stacklevel: int = 1) -> None:
        # Scene planning reports missing georeferencing itself.
        if _messages.get() is None or category is not NotGeoreferencedWarning:
            warnings.warn(message, category, stacklevel=stacklevel + 1)

    def catch_warnings(self, **options: Any) -> AbstractContextManager[Any]:
        """rasterio ignores all warnings while it wraps an array, which would drop those of other threads."""
        return warnings.catch_warnings(**options) if _messages.get() is None else nullcontext()

    def simplefilter(self, *arguments: Any, **options: Any) -> None:
        if _messages.get() is None:
            warnings.simplefilter(*arguments, **options)

    def __getattr__(self, name: str) -> Any:
        return getattr(warnings, name)


_PATCHES = [
    (_err, "log", _err.log, _LoggerProxy(_err.log)),
    (_env, "log", _env.log, _LoggerProxy(_env.log)),
    (_base, "warnings", warnings, _WarningsProxy()),
    (_io, "warnings", warnings, _WarningsProxy()),
]
_lock = threading.Lock()
_capture_count = 0


def _update_capture_count(change: int) -> None:
    global _capture_count
    with _lock:
        _capture_count += change
        for module, name, original, proxy in _PATCHES:
            setattr(module, name, proxy if _capture_count else original)


@contextmanager
def capture_gdal_warnings() -> Iterator[list[str]]:
    """Yield a list that receives this thread's GDAL warnings. They still reach rasterio's loggers, redacted."""
    messages: list[str] = []
    outer_messages = _messages.get()
    _update_capture_count(1)
    _messages.set(messages)
    try:
        yield messages
    finally:
        _messages.set(outer_messages)
        _update_capture_count(-1)
