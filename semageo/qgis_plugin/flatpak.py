"""Running semageo on the host when QGIS is in a Flatpak sandbox, which has its own /usr and /tmp."""

from __future__ import annotations

import os
from collections.abc import Mapping

from qgis.core import QgsProcessingUtils


def get_application_id() -> str | None:
    """Return the Flatpak ID of QGIS, or None outside a sandbox."""
    return os.environ.get("FLATPAK_ID")


def get_shared_directory() -> str | None:
    """Return a directory on disk that has the same path in the sandbox and on the host, or None outside a sandbox."""
    return os.environ["XDG_CACHE_HOME"] if get_application_id() else None


def describe_permission() -> str:
    return (
        "QGIS from Flatpak needs permission to start it: run "
        f"`flatpak override --user --talk-name=org.freedesktop.Flatpak {get_application_id()}`, and restart QGIS."
    )


def build_host_command(command: list[str], variables: Mapping[str, str]) -> list[str]:
    """Wrap `command` in flatpak-spawn, with Processing's temporary files named by their paths on the host."""
    temp_directory = QgsProcessingUtils.tempFolder()
    if temp_directory.startswith("/tmp/"):
        host_directory = f"{os.environ['XDG_RUNTIME_DIR']}/.flatpak/{get_application_id()}{temp_directory}"
        command = [argument.replace(temp_directory, host_directory, 1) for argument in command]
    assignments = [f"--env={name}={value}" for name, value in variables.items()]
    return ["flatpak-spawn", "--host", "--watch-bus", *assignments, *command]
