"""The client of qgis_plugin/qgis_worker.py."""

import json
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace

from qgis_python import QGIS_PYTHON, get_qgis_environment, require_qgis

SCRIPT_DIRECTORY = Path(__file__).with_name("qgis_plugin")
FAKE_PROGRAM = [sys.executable, str(SCRIPT_DIRECTORY / "fake_program.py")]


class QgisSession:
    def __init__(self, process):
        self._process = process

    def call(self, *arguments):
        """Call a function of the worker by name, and return its result."""
        print(json.dumps(arguments, default=str), file=self._process.stdin, flush=True)
        return json.loads(self._process.stdout.readline())

    def try_run(self, name, cancel_at_percent=None, **parameters):
        return SimpleNamespace(**self.call("run_algorithm", name, parameters, cancel_at_percent))

    def run(self, name, **parameters):
        outcome = self.try_run(name, **{"OUTPUT": "TEMPORARY_OUTPUT", **parameters})
        assert outcome.errors == []
        return outcome

    def run_expecting_error(self, name, **parameters):
        """Run an algorithm that must fail, and return its one line of error."""
        outcome = self.try_run(name, **{"OUTPUT": "TEMPORARY_OUTPUT", **parameters})
        assert outcome.output is None
        (line,) = "\n".join(outcome.errors).splitlines()
        return line


@contextmanager
def start_qgis(directory, plugins_directory):
    require_qgis()
    # A time zone other than UTC shows whether exported times keep their offset.
    environment = get_qgis_environment(directory) | {"TZ": "Asia/Tokyo", "TMPDIR": str(directory)}
    command = [QGIS_PYTHON, SCRIPT_DIRECTORY / "qgis_worker.py", plugins_directory]
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=environment, text=True
    ) as process:
        yield QgisSession(process)
