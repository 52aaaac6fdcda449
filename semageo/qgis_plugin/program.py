"""Finding and running the semageo program, with progress reporting and cancellation."""

from __future__ import annotations

import contextlib
import json
import os
import re
import shutil
import subprocess
import threading
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import IO, Any

from processing.core.ProcessingConfig import ProcessingConfig
from qgis.core import QgsProcessingException

from . import flatpak

PROGRAM_SETTING = "SEMAGEO_PROGRAM"
# QGIS sets these for its own Python, GDAL and PROJ. semageo's interpreter must not inherit them.
QGIS_ENVIRONMENT_VARIABLES = ("PYTHONHOME", "PYTHONPATH", "GDAL_DATA", "GDAL_DRIVER_PATH", "PROJ_LIB", "PROJ_DATA")
PROGRESS_PATTERN = re.compile(r"\s*(\d+)%\|")
ERROR_PREFIX = "Error: "
POLL_INTERVAL_S = 0.1


class CanceledError(Exception):
    """The user canceled the algorithm."""


def check_not_canceled(feedback: Any) -> None:
    if feedback.isCanceled():
        raise CanceledError


def find_program() -> list[str]:
    """Return the command prefix: the configured path if set, else the one in `program.json`, else the PATH's."""
    configured_path = (ProcessingConfig.getSetting(PROGRAM_SETTING) or "").strip().strip('"')
    record_path = Path(__file__).with_name("program.json")
    candidates = [["semageo"]]
    if configured_path:
        candidates = [[str(Path(configured_path).expanduser())]]
    elif record_path.exists():
        candidates.insert(0, json.loads(record_path.read_text("utf-8")))
    for command in candidates:
        # The host's programs are not visible from inside a sandbox.
        if flatpak.get_application_id() or shutil.which(command[0]):
            return list(command)
    raise QgsProcessingException(
        "The semageo program was not found. Run `semageo qgis`, "
        "or give its path under Settings > Options > Processing > Providers > semageo."
    )


def _forward_output(stream: IO[str], feedback: Any, messages: list[str], log: Callable[[str], None]) -> None:
    for line in filter(None, map(str.strip, stream)):
        percentage = PROGRESS_PATTERN.match(line)
        if percentage:
            feedback.setProgress(float(percentage[1]))
            continue
        messages.append(line)
        if line.startswith("Warning"):
            feedback.pushWarning(line)
        elif not line.startswith(ERROR_PREFIX):
            log(line)


def _describe_failure(messages: list[str], exit_status: int) -> str:
    for line in reversed(messages):
        if line.startswith(ERROR_PREFIX):
            return line
    description = f"semageo exited with status {exit_status}" + (f": {messages[-1]}" if messages else "")
    return f"{description}. {flatpak.describe_permission()}" if flatpak.get_application_id() else description


def run_program(
    arguments: list[str], feedback: Any, variables: Mapping[str, str], log: Callable[[str], None]
) -> list[str]:
    """Run semageo with the additional environment `variables`, and return its output lines.

    Progress and warnings go to `feedback`, and other lines to `log`. An error is raised.
    """
    check_not_canceled(feedback)
    command = [*find_program(), *arguments]
    variables = {**variables, "PYTHONIOENCODING": "utf-8"}
    environment = {key: value for key, value in os.environ.items() if key not in QGIS_ENVIRONMENT_VARIABLES}
    messages: list[str] = []
    with subprocess.Popen(
        flatpak.build_host_command(command, variables) if flatpak.get_application_id() else command,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        env={**environment, **variables},
        encoding="utf-8",
        errors="replace",
        creationflags=getattr(subprocess, "CREATE_NO_WINDOW", 0),
    ) as process:
        reader_thread = threading.Thread(target=_forward_output, args=(process.stdout, feedback, messages, log))
        reader_thread.start()
        while process.poll() is None and not feedback.isCanceled():
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(POLL_INTERVAL_S)
        process.terminate()
        reader_thread.join()
    if process.returncode:
        check_not_canceled(feedback)
        raise QgsProcessingException(_describe_failure(messages, process.returncode))
    return messages
