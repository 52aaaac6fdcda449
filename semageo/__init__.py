"""Find vehicles, ships, airplanes and storage tanks in satellite and UAV rasters of any size."""

import importlib
from typing import TYPE_CHECKING

from semageo.errors import SemageoError, SemageoWarning

if TYPE_CHECKING:
    from semageo.api.comparison import compare, compare_to_file
    from semageo.api.counting import count
    from semageo.api.detection import detect, detect_to_file
    from semageo.api.evaluation import evaluate
    from semageo.api.inspection import inspect
    from semageo.api.plotting import plot
    from semageo.api.training import TrainingResult, train
    from semageo.changes.outputs import ComparisonSummary
    from semageo.evaluation.metrics import ClassMetrics
    from semageo.evaluation.report import Evaluation
    from semageo.inference.describe import SceneInfo
    from semageo.inference.inspection import Inspection
    from semageo.inference.outputs import RunSummary
    from semageo.inputs.inventory import FileStatus

__version__ = "0.1.0"
__all__ = [
    "ClassMetrics",
    "ComparisonSummary",
    "Evaluation",
    "FileStatus",
    "Inspection",
    "RunSummary",
    "SceneInfo",
    "SemageoError",
    "SemageoWarning",
    "TrainingResult",
    "__version__",
    "compare",
    "compare_to_file",
    "count",
    "detect",
    "detect_to_file",
    "evaluate",
    "inspect",
    "plot",
    "train",
]

# No subpackage may have one of these names: importing it would replace the function.
_MODULE_BY_EXPORT = {
    "ComparisonSummary": "changes.outputs",
    "compare": "api.comparison",
    "compare_to_file": "api.comparison",
    "ClassMetrics": "evaluation.metrics",
    "Evaluation": "evaluation.report",
    "FileStatus": "inputs.inventory",
    "Inspection": "inference.inspection",
    "RunSummary": "inference.outputs",
    "SceneInfo": "inference.describe",
    "TrainingResult": "api.training",
    "count": "api.counting",
    "detect": "api.detection",
    "detect_to_file": "api.detection",
    "evaluate": "api.evaluation",
    "inspect": "api.inspection",
    "plot": "api.plotting",
    "train": "api.training",
}

if not TYPE_CHECKING:  # Type checkers would accept any attribute.

    def __getattr__(name: str) -> object:
        # The geospatial libraries load on first use, so that training runs on a host without them.
        if name not in _MODULE_BY_EXPORT:
            raise AttributeError(f"module 'semageo' has no attribute {name!r}")
        return getattr(importlib.import_module(f"semageo.{_MODULE_BY_EXPORT[name]}"), name)

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})
