"""Finding the profiles that QGIS starts with, and their settings files."""

import os
import re
import sys
from pathlib import Path

import platformdirs

APPLICATION_NAMES = ("QGIS3", "QGIS4")
"""Each major version has its own directory of profiles, and its own settings file in a profile."""
FLATPAK_ID = "org.qgis.qgis"
DEFAULT_PROFILE_POLICY = "1"
"""The `selectionPolicy` that always starts `defaultProfile`. The others start or preselect `lastProfile`."""


def _decode_qt_value(value: str) -> str:
    """Undo the quoting of a Qt settings file, in which Qt 5 writes non-ASCII text as escaped UTF-16 code units."""
    text = re.sub(
        r'\\x([0-9a-fA-F]{1,4})|\\(.)|"', lambda match: chr(int(match[1], 16)) if match[1] else match[2] or "", value
    )
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def _find_startup_profile(profiles_directory: Path) -> Path:
    index_path = profiles_directory / "profiles.ini"
    text = index_path.read_text("utf-8", errors="replace") if index_path.is_file() else ""
    settings = {key: _decode_qt_value(value.strip()) for key, value in re.findall(r"(?m)^(\w+)=(.*)$", text)}
    last_name = settings.get("selectionPolicy") != DEFAULT_PROFILE_POLICY and settings.get("lastProfile")
    if last_name and (profiles_directory / last_name).is_dir():
        return profiles_directory / last_name
    return profiles_directory / (settings.get("defaultProfile") or "default")


def get_flatpak_directory() -> Path:
    return Path.home() / ".var" / "app" / FLATPAK_ID / "data" / "QGIS"


def find_startup_profiles() -> list[Path]:
    """Return the profile in use of each QGIS that has been started, or else the default ones of QGIS 3 and 4."""
    if custom_directory := os.environ.get("QGIS_CUSTOM_CONFIG_PATH"):
        return [_find_startup_profile(Path(custom_directory, "profiles"))]
    roots = (platformdirs.user_data_path("QGIS", appauthor=False, roaming=True), get_flatpak_directory())
    candidates = [root / name / "profiles" for root in roots for name in APPLICATION_NAMES]
    directories = [directory for directory in candidates if directory.is_dir()] or candidates[: len(APPLICATION_NAMES)]
    return list(map(_find_startup_profile, directories))


def list_settings_paths(profile: Path) -> list[Path]:
    """Return the settings file of the QGIS version that owns `profile`, or those of all that may."""
    directory = profile / ("qgis.org" if sys.platform == "darwin" else "QGIS")
    owner_name = profile.absolute().parent.parent.name
    if owner_name in APPLICATION_NAMES:
        return [directory / f"{owner_name}.ini"]
    return [directory / f"{name}.ini" for name in APPLICATION_NAMES]
