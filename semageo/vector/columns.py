"""Reading a field as numbers, flags or text, whichever type its format or a user's edit gave it."""

import numpy as np
import pandas as pd

from semageo.types import Array, Mask
from semageo.vector.csv import unescape_formula
from semageo.vector.features import Features

TRUE_TEXTS = ("1", "1.0", "true", "t", "yes")


def read_numbers(features: Features, name: str) -> Array:
    """Return the field `name` as floats, with NaN where it is missing, empty or not a number."""
    column = features.find_field(name)
    if column is None:
        return np.full(len(features.shapes), np.nan)
    return np.asarray(pd.to_numeric(column, errors="coerce"), float)


def read_flags(features: Features, name: str) -> Mask:
    """Return the field `name` as booleans, with False where it is missing or empty."""
    column = features.find_field(name)
    if column is None:
        return np.zeros(len(features.shapes), bool)
    return np.isin(np.char.lower(np.char.strip(column.astype(str))), TRUE_TEXTS)


def convert_to_texts(column: Array) -> Array:
    """Return each value as text, which is empty for a missing one."""
    codes, values = pd.factorize(column)
    texts = [f"{value:.15g}" if isinstance(value, float) else unescape_formula(str(value).strip()) for value in values]
    return np.array([*texts, ""], object)[codes]
