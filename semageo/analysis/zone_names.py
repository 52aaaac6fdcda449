"""Choosing the field that names the zones in a summary or on a map."""

import re
from collections.abc import Mapping

import pandas as pd

from semageo.types import Array
from semageo.vector.columns import convert_to_texts

NAME_FIELD_PATTERN = re.compile(r"(zone_)?(name|label|title|zone|nom|nombre|naam)|.*name", re.IGNORECASE)
ID_FIELD_PATTERN = re.compile(r"(.*_)?id|code|ref", re.IGNORECASE)
LOCATION_PATTERN = re.compile(r"^([/~\\]|\.\.?[/\\]|[A-Za-z]:[/\\])|://|[/\\].*\.[A-Za-z]\w+($|\|)|password=")
"""A field value that is a path, a URL or a connection string, and so no name of a zone."""


def select_zone_names(fields: Mapping[str, Array]) -> Array | None:
    """Return the values of the field that is most like a name. A path or URL may hold a secret, and is never chosen."""
    text_fields = [name for name, column in fields.items() if column.dtype == object and name.upper() != "WKT"]
    for name in [
        *filter(NAME_FIELD_PATTERN.fullmatch, fields),
        *text_fields,
        *filter(ID_FIELD_PATTERN.fullmatch, fields),
    ]:
        texts = convert_to_texts(fields[name])
        distinct = pd.Series(pd.unique(texts[texts != ""]))
        is_number = pd.to_numeric(distinct, errors="coerce").notna().all()
        is_named = NAME_FIELD_PATTERN.fullmatch(name) or ID_FIELD_PATTERN.fullmatch(name)
        if len(distinct) and (is_named or not is_number) and not any(map(LOCATION_PATTERN.search, distinct)):
            return texts
    return None
