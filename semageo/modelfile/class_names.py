"""Reading, comparing and mapping class names."""

import codecs
from collections.abc import Iterable
from pathlib import Path
from typing import Literal

from semageo.errors import SemageoError, format_error

MAX_CLASS_FILE_BYTES = 2**20


def read_class_names(path: Path) -> list[str]:
    """Read a text file with a name per line, in UTF-8 or, with a byte order mark, UTF-16."""
    try:
        if path.stat().st_size > MAX_CLASS_FILE_BYTES:
            raise ValueError("it is over 1 MiB")
        content = path.read_bytes()
        is_utf16 = content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
        return content.decode("utf-16" if is_utf16 else "utf-8-sig").strip().splitlines() or [""]
    except (OSError, ValueError) as error:
        raise SemageoError(
            f"cannot read class names from {path} ({format_error(error)}); give a UTF-8 file with a name per line"
        ) from None


def normalize_class_name(name: str) -> str:
    """Return the comparison key of a class name, which ignores letter case and treats `_`, `-` and spaces alike."""
    return "-".join(name.casefold().replace("_", " ").replace("-", " ").split())


def deduplicate_class_names(names: Iterable[str], spelling: Literal["first", "last"] = "first") -> list[str]:
    """Return each class once, in order of first occurrence, with its first or last `spelling`."""
    spellings: dict[str, str] = {}
    for name in names:
        key = normalize_class_name(name)
        if spelling == "last" or key not in spellings:
            spellings[key] = name
    return list(spellings.values())


class ClassIndex:
    """Maps a class name in any spelling to its index in `names`. An exact match takes precedence."""

    def __init__(self, names: Iterable[str]) -> None:
        self._ids_by_name = {name: class_id for class_id, name in enumerate(names)}
        self._ids_by_key = {normalize_class_name(name): class_id for name, class_id in self._ids_by_name.items()}

    def __contains__(self, name: str) -> bool:
        return self.find_id(name) is not None

    def __getitem__(self, name: str) -> int:
        if (class_id := self.find_id(name)) is None:
            raise KeyError(name)
        return class_id

    def find_id(self, name: str) -> int | None:
        return self._ids_by_name.get(name, self._ids_by_key.get(normalize_class_name(name)))

    def get_ids(self, names: Iterable[str]) -> list[int]:
        """Return the index of each name. Raises `KeyError` for an unknown class."""
        return [self[name] for name in names]
