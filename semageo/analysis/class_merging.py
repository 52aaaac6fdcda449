"""Treating several classes as one, as `--merge` asks."""

from collections.abc import Mapping, Sequence

import numpy as np

from semageo.errors import SemageoError
from semageo.modelfile.class_names import ClassIndex, deduplicate_class_names
from semageo.types import Indices


def merge_class_names(names: Sequence[str], merged_classes: Mapping[str, Sequence[str]]) -> tuple[list[str], Indices]:
    """Return the class names after merging, and the new index of each class in `names`."""
    spellings = deduplicate_class_names(names, spelling="last")
    class_index, new_names = ClassIndex(spellings), list(spellings)
    previous_members: list[str] = []
    for merged_name, members in merged_classes.items():
        if not any(member in class_index for member in members):
            raise SemageoError(
                f"--merge {merged_name}={','.join(members)} names none of the classes {', '.join(names)}"
            )
        if repeated := [member for member in members if member in ClassIndex(previous_members)]:
            raise SemageoError(f"--merge has the class {min(repeated)!r} in two groups; keep it in one")
        previous_members += members
        for name in (*members, merged_name):
            if name in class_index:
                new_names[class_index[name]] = merged_name
    unique_names = list(dict.fromkeys(new_names))
    return unique_names, np.array([unique_names.index(new_names[class_index[name]]) for name in names], np.int64)
