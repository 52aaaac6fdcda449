"""Running scripts in the Python that has QGIS: the system's, or the one that SEMAGEO_QGIS_PYTHON names."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

QGIS_PYTHON = Path(os.environ.get("SEMAGEO_QGIS_PYTHON", "/usr/bin/python3"))


def require_qgis():
    command = [QGIS_PYTHON, "-c", "import qgis.core"]
    if not QGIS_PYTHON.exists() or subprocess.run(command, capture_output=True).returncode:
        pytest.skip("QGIS is not installed")


def get_qgis_environment(config_directory):
    """Return the environment of a headless QGIS with its profiles in `config_directory`."""
    return os.environ | {
        "QT_QPA_PLATFORM": "offscreen",
        "QGIS_CUSTOM_CONFIG_PATH": str(config_directory),
        "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
    }


def run_qgis_python(config_directory, *arguments):
    """Run headless, and return the lines of stdout."""
    command, environment = [QGIS_PYTHON, *map(str, arguments)], get_qgis_environment(config_directory)
    process = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=300)
    assert process.stdout, process.stderr
    return process.stdout.splitlines()
