"""OpenVINO, imported without its telemetry. semageo sends nothing anywhere."""

import importlib
from typing import Any

from semageo.imports import block_imports, unneeded_modules

# OpenVINO sends telemetry on import, and falls back to a stub if `openvino_telemetry` cannot be imported.
with block_imports("openvino_telemetry", *unneeded_modules):
    ov: Any = importlib.import_module("openvino")
