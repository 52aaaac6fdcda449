"""One run of an algorithm: its parameter values, its temporary files, and the calls to semageo."""

from __future__ import annotations

import json
import re
import shlex
import tempfile
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from qgis.core import QgsProcessingException

from .layers import get_layer_name, get_local_path
from .program import run_program

MAX_STEM_LENGTH = 80


def format_options(options: Mapping[str, Any]) -> list[str]:
    """Return command-line arguments. True gives a flag, a list repeats its option, and an empty value gives none."""
    return [
        f"--{name}" if item is True else f"--{name}={item}"
        for name, value in options.items()
        for item in filter(None, value if isinstance(value, list) else [value])
    ]


@dataclass
class Invocation:
    algorithm: Any
    parameters: dict[str, Any]
    context: Any
    feedback: Any
    temp_directory: str
    output: str
    environment_variables: dict[str, str] = field(default_factory=dict)
    """Passed to semageo in addition to those of QGIS."""

    def get_text(self, name: str) -> str:
        """Return a parameter as text, which is empty if it is unset. The items of a list are joined by commas."""
        value = self.parameters.get(name)
        if isinstance(value, (list, tuple)):
            return ",".join(map(str, value))
        return self.algorithm.parameterAsString(self.parameters, name, self.context).strip()

    def get_items(self, name: str) -> list[str]:
        """Return the items of a text parameter that are separated by semicolons."""
        return [item.strip() for item in self.get_text(name).split(";") if item.strip()]

    def get_options(self, *names: str) -> dict[str, Any]:
        """Return the option for each of the text parameters `names`: CLASS_FIELD gives `class-field`."""
        return {name.lower().replace("_", "-"): self.get_text(name) for name in names}

    def get_number(self, name: str) -> float | None:
        return self.algorithm.parameterAsDouble(self.parameters, name, self.context) if self.get_text(name) else None

    def get_flag(self, name: str) -> bool:
        return self.algorithm.parameterAsBoolean(self.parameters, name, self.context)

    def get_layer(self, name: str) -> Any:
        """Return the layer of a parameter, or None if it is unset."""
        value = self.parameters.get(name)
        # A QgsProcessingFeatureSourceDefinition wraps its layer in a QgsProperty.
        if hasattr(value, "selectedFeaturesOnly"):
            value = value.source  # type: ignore[union-attr]
        if not value:
            return None
        layer = self.algorithm.parameterAsLayer({name: value}, name, self.context)
        self._check_layer(layer, name)
        return layer

    def get_layers(self, name: str) -> list[Any]:
        layers = self.algorithm.parameterAsLayerList(self.parameters, name, self.context)
        for layer in layers or [None]:
            self._check_layer(layer, name)
        return layers

    def _check_layer(self, layer: Any, name: str) -> None:
        """Refuse a layer that is invalid, or that the output would replace. semageo may see only a copy of it."""
        if layer is None or not layer.isValid():
            label = self.algorithm.parameterDefinition(name).description()
            raise QgsProcessingException(f"The layer for '{label}' cannot be opened; check its source.")
        output = Path(self.output)
        path = get_local_path(layer)
        if not (path and output.is_file() and output.samefile(path)):
            return
        # A GeoPackage keeps the layers that are not named after the file.
        layer_name = (get_layer_name(layer) or output.stem).lower()
        if output.suffix.lower() != ".gpkg" or layer_name in (output.stem.lower(), f"{output.stem.lower()}_footprint"):
            raise QgsProcessingException(f"{output} is also an input; choose another name for the output.")

    def create_temp_path(self, name: str, suffix: str) -> str:
        """Return an unused path with a stem like `name`, by which semageo's messages and outputs refer to the file."""
        stem = re.sub(r"[^\w -]+", "_", name)[:MAX_STEM_LENGTH].strip() or "layer"
        return str(Path(tempfile.mkdtemp(dir=self.temp_directory), stem + suffix))

    def _split_extra_options(self) -> list[str]:
        lexer = shlex.shlex(self.get_text("EXTRA"), posix=True)
        lexer.whitespace_split, lexer.commenters, lexer.escape = True, "", ""  # Windows paths have backslashes.
        try:
            return list(lexer)
        except ValueError:
            raise QgsProcessingException("The additional options have an unclosed quotation mark; close it.") from None

    def run_command(
        self, command: str, inputs: Sequence[str], options: Mapping[str, Any], log: Callable[[str], None] | None = None
    ) -> None:
        """Run a command that writes `output`, with `options` and those of the EXTRA parameter."""
        arguments = [command, *format_options(options), *self._split_extra_options()]
        arguments += ["--overwrite", f"--output={self.output}"]
        run_program(
            [*arguments, "--", *inputs], self.feedback, self.environment_variables, log or self.feedback.pushInfo
        )

    def query_program(self, *arguments: str) -> Any:
        """Run a command that prints one line of JSON last, and return its value."""
        return json.loads(run_program(list(arguments), self.feedback, {}, log=lambda line: None)[-1])
