"""Keeping a library from importing an optional dependency."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager

unneeded_modules: set[str] = set()
"""Packages that this process can do without. Only the command line, which owns its process, may add to it."""


class _BlockingFinder:
    def __init__(self, names: tuple[str, ...]) -> None:
        self._names = names

    def find_spec(self, name: str, *_: object) -> None:
        if name in self._names:
            raise ModuleNotFoundError(f"the import of {name} is blocked", name=name)


@contextmanager
def block_imports(*names: str) -> Iterator[None]:
    """Within the block, importing one of `names` raises `ModuleNotFoundError`, unless it is imported already."""
    finder = _BlockingFinder(names)
    sys.meta_path.insert(0, finder)
    try:
        yield
    finally:
        sys.meta_path.remove(finder)
