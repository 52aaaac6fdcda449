"""Users' text on a page: its fonts, fitting it to a width, and naming a scene without its location."""

import logging
import re
import unicodedata
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import PureWindowsPath

import matplotlib.style
from matplotlib import font_manager
from matplotlib.ft2font import FT2Font
from matplotlib.textpath import text_to_path

from semageo.errors import SemageoWarning
from semageo.urls import redact_location

DEFAULT_FONT = "DejaVu Sans"
MAX_TEXT_LENGTH = 400
FILE_NAME_PATTERN = re.compile(r"[^=:<>]+\.[A-Za-z]\w{1,4}( and \d+ more)?")


def clean_text(text: str) -> str:
    """Return `text` on one line, without control characters."""
    text = unicodedata.normalize("NFC", text[:MAX_TEXT_LENGTH])
    return " ".join("".join(" " if unicodedata.category(char) in ("Cc", "Cs") else char for char in text).split())


def get_scene_label(source: str) -> str:
    """Return the file name of a scene, or an empty string for a service, whose address may hold a secret."""
    name = PureWindowsPath(redact_location(source)).name
    return name if FILE_NAME_PATTERN.fullmatch(name) else ""


def _select_fonts(texts: Iterable[str]) -> list[str]:
    """Return the default font family, then installed ones that have the characters of `texts` that it lacks."""
    missing = {ord(char) for text in texts for char in clean_text(text) if unicodedata.category(char) != "Cf"}
    missing -= font_manager.get_font(font_manager.findfont(DEFAULT_FONT)).get_charmap().keys()
    families = [DEFAULT_FONT]
    # Matplotlib's own list is cached, and lacks the fonts that were installed later.
    paths = font_manager.findSystemFonts() if missing else []
    for path in sorted(paths, key=lambda path: ("sans" not in path.lower(), "regular" not in path.lower(), path)):
        with suppress(RuntimeError, OSError):  # A bitmap font, or a damaged one.
            font = FT2Font(path)
            if missing and font.scalable and (covered := missing & font.get_charmap().keys()):
                font_manager.fontManager.addfont(path)
                families.append(font.family_name)
                missing -= covered
            elif font.family_name in families[1:]:
                font_manager.fontManager.addfont(path)  # Another weight.
    if missing:
        characters = "".join(map(chr, sorted(missing)[:8]))
        message = f"no installed font has the characters {characters}; install one, such as Noto Sans for that script"
        warnings.warn(message, SemageoWarning, stacklevel=2)
    return families


@contextmanager
def use_text_style(texts: Iterable[str]) -> Iterator[None]:
    """Use fonts that have the characters of `texts`, and no math syntax. The user's own settings do not apply."""
    font_logger = logging.getLogger("matplotlib.font_manager")  # It reports each font that lacks a bold face.
    previous_level = font_logger.level
    font_logger.setLevel(logging.ERROR)
    try:
        with matplotlib.style.context(["default", {"text.parse_math": False, "hatch.linewidth": 0.5}]):
            matplotlib.rcParams["font.family"] = _select_fonts(texts)
            with warnings.catch_warnings():
                warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
                yield
    finally:
        font_logger.setLevel(previous_level)


def measure_width_pt(text: str, size_pt: float, weight: str = "normal") -> float:
    font = font_manager.FontProperties(size=size_pt, weight=weight)
    return text_to_path.get_text_width_height_descent(text, font, ismath=False)[0] if text else 0.0


def _count_fitting_characters(text: str, width_pt: float, size_pt: float, weight: str) -> int:
    length = len(text)
    while length > 1 and (text_width_pt := measure_width_pt(text[:length], size_pt, weight)) > width_pt:
        length = max(min(int(length * width_pt / text_width_pt) + 1, length - 1), 1)
    return length


def fit_text(text: str, width_pt: float, size_pt: float, weight: str = "normal") -> str:
    """Shorten `text` in the middle, since long names often differ only at their end."""
    text = clean_text(text)
    length = _count_fitting_characters(text, width_pt, size_pt, weight)
    fitted = text
    while length > 1 and measure_width_pt(fitted, size_pt, weight) > width_pt:
        length -= 1
        fitted = f"{text[: length - length // 3].rstrip()}…{text[len(text) - length // 3 :].lstrip()}"
    return fitted


def wrap_text(text: str, width_pt: float, size_pt: float, max_lines: int, weight: str = "normal") -> list[str]:
    """Break `text` at spaces where it has any. The last line is shortened if necessary."""
    text, lines = clean_text(text), list[str]()
    while len(lines) < max_lines - 1:
        length = _count_fitting_characters(text, width_pt, size_pt, weight)
        if length == len(text):
            break
        space_index = text.rfind(" ", length // 3, length + 1)
        length = space_index if space_index > 0 else length
        lines.append(text[:length])
        text = text[length:].lstrip()
    return [*lines, fit_text(text, width_pt, size_pt, weight)]
