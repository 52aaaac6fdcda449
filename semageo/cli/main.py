"""The `semageo` program: its command group, and error reporting."""

import atexit
import gc
import logging
import os
import sys
import traceback
import warnings
from collections.abc import Sequence

import click
from tqdm import tqdm

from semageo.cli.compare import compare
from semageo.cli.count import count
from semageo.cli.detect import detect
from semageo.cli.evaluate import evaluate
from semageo.cli.explain import explain
from semageo.cli.export import export
from semageo.cli.inspect import inspect
from semageo.cli.models import models
from semageo.cli.plot import plot
from semageo.cli.qgis import qgis
from semageo.cli.qgis_plugin import qgis_plugin
from semageo.cli.train import train
from semageo.errors import SemageoError, SemageoWarning, format_error, use_parameter_names
from semageo.imports import unneeded_modules
from semageo.interrupts import INTERRUPTED_STATUS, call_on_forced_exit, install_signal_handlers
from semageo.system import get_cpu_count, get_cpu_quota
from semageo.urls import redact


@click.group(
    commands=[compare, count, detect, evaluate, explain, export, inspect, models, plot, qgis, qgis_plugin, train],
    context_settings={"help_option_names": ["-h", "--help"]},
)
@click.version_option(package_name="semageo")
def semageo() -> None:
    """Find vehicles, ships, airplanes and storage tanks in satellite and UAV rasters."""


def _print_to_stderr(line: str) -> None:
    """Print `line` above any progress bar, with credentials redacted."""
    tqdm.write(redact(line), sys.stderr)


class _StderrLogHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        _print_to_stderr(record.getMessage())


def run(arguments: Sequence[str] | None = None) -> int:
    """Run a command and return its exit status."""
    logging.getLogger("semageo").handlers = [_StderrLogHandler()]
    try:
        with warnings.catch_warnings(action="ignore"), call_on_forced_exit(lambda: _print_to_stderr("\nInterrupted")):
            warnings.simplefilter("default", SemageoWarning)
            # Installed QGIS plugins parse this prefix.
            warnings.showwarning = lambda message, *_: _print_to_stderr(f"Warning: {message}")
            with use_parameter_names({}):
                return semageo.main(arguments, "semageo", standalone_mode=False) or 0
    except click.exceptions.NoArgsIsHelpError as error:
        error.show()
        return error.exit_code
    except click.ClickException as error:
        _print_to_stderr(f"Error: {error.format_message().rstrip('.')}; see --help")
        return error.exit_code
    except (SemageoError, OSError) as error:
        _print_to_stderr(f"Error: {format_error(error) if isinstance(error, SemageoError) else error}")
        return 1
    except MemoryError:
        _print_to_stderr("Error: out of memory; close other programs, or lower --batch-size")
        return 1
    except click.Abort:
        _print_to_stderr("Interrupted")
        return INTERRUPTED_STATUS


def main() -> None:
    install_signal_handlers()
    sys.excepthook = lambda _, error, __: _print_to_stderr("".join(traceback.format_exception(error)).rstrip())
    if get_cpu_quota():
        # torch sizes its thread pool by the host's cores.
        os.environ.setdefault("OMP_NUM_THREADS", str(get_cpu_count()))
    os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "system")  # Arrow's own allocator retains memory per thread.
    if sys.argv[1:2] == ["detect"]:
        unneeded_modules.update(["pandas", "openvino.tools.ovc"])
    gc.set_threshold(50_000)  # Imports allocate many objects, but no cyclic garbage.
    exit_statuses: list[int] = []

    # Registered first, it runs after the libraries' own exit hooks. Interpreter finalization is slow.
    @atexit.register
    def exit_without_finalizing() -> None:
        if exit_statuses:
            sys.stdout.flush()
            sys.stderr.flush()
            os._exit(exit_statuses[0])

    exit_statuses.append(run())
    sys.exit(exit_statuses[0])
