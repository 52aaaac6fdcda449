"""Installing the plugin into a QGIS profile, or packaging it as a zip for QGIS's plugin manager."""

import json
import re
import sys
import zipfile
from pathlib import Path

from semageo.cli.qgis_profiles import list_settings_paths
from semageo.files import atomic_write, translate_write_errors

PLUGIN_NAME = "semageo_provider"
PLUGIN_SOURCE_DIRECTORY = Path(__file__).parents[1] / "qgis_plugin"


def _read_plugin_files() -> dict[str, bytes]:
    return {path.name: path.read_bytes() for path in sorted(PLUGIN_SOURCE_DIRECTORY.iterdir()) if path.is_file()}


def _enable_plugin(settings_path: Path) -> None:
    """Set the plugin's entry to true, changing no other line of the Qt settings file."""
    text = settings_path.read_bytes() if settings_path.exists() else b""
    section = re.search(rb"^\[PythonPlugins\]\r?\n((?:(?!\[).*\n?)*)", text, re.MULTILINE)
    start, end = section.span(1) if section else (len(text), len(text))
    other_entries = re.sub(rb"(?m)^%s=.*\n?" % PLUGIN_NAME.encode(), b"", text[start:end])
    section_header = b"" if section else b"\n[PythonPlugins]\n"
    with atomic_write(settings_path) as temp_path:
        temp_path.write_bytes(
            text[:start] + section_header + f"{PLUGIN_NAME}=true\n".encode() + other_entries + text[end:]
        )


def install_plugin(profile: Path) -> Path:
    """Copy the plugin, with the command that runs this semageo, and enable it. Return its directory."""
    plugin_directory = profile / "python" / "plugins" / PLUGIN_NAME
    with translate_write_errors(plugin_directory):
        plugin_directory.mkdir(parents=True, exist_ok=True)
        for name, content in _read_plugin_files().items():
            (plugin_directory / name).write_bytes(content)
        (plugin_directory / "program.json").write_text(json.dumps([sys.executable, "-P", "-m", "semageo"]))
        for settings_path in list_settings_paths(profile):
            settings_path.parent.mkdir(exist_ok=True)
            _enable_plugin(settings_path)
    return plugin_directory


def write_plugin_zip(path: Path) -> None:
    with atomic_write(path) as temp_path, zipfile.ZipFile(temp_path, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in _read_plugin_files().items():
            archive.writestr(f"{PLUGIN_NAME}/{name}", content)
