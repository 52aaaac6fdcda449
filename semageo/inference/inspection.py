"""What `detect` would do with its inputs: the status of each file, and the plan of each scene."""

from collections.abc import Iterator
from dataclasses import asdict, dataclass, field
from typing import Any

from semageo.errors import SemageoError
from semageo.inference.context import DetectionContext
from semageo.inference.describe import SceneInfo, describe_plan, format_plan
from semageo.inference.plan import WarningReporter
from semageo.inputs.inventory import FileStatus, Inventory


@dataclass
class Inspection:
    """What `inspect` returns. It prints as the command's report."""

    files: list[FileStatus]
    scenes: list[SceneInfo] = field(default_factory=list)
    scene_texts: list[dict[str, str]] = field(default_factory=list, repr=False)
    failures: list[tuple[str, str]] = field(default_factory=list)
    """The name and the error message of each scene that cannot be planned."""

    def __str__(self) -> str:
        return "\n".join(self._iter_lines())

    def to_dict(self) -> dict[str, Any]:
        """Return the values of `semageo inspect --json`. The keys of a single scene are also at the top level."""
        scenes = [asdict(scene) | {"acquired": scene.acquired and scene.acquired.isoformat()} for scene in self.scenes]
        is_single = len(scenes) == 1 and not self.failures
        return {
            **(scenes[0] if is_single else {}),
            "scenes": scenes,
            "files": [
                {"file": status.name, "used": status.is_used, "reason": status.reason, "scene": status.scene}
                for status in self.files
            ],
            "failed": [{"source": name, "cause": cause} for name, cause in self.failures],
        }

    def _iter_lines(self) -> Iterator[str]:
        """Yield each scene's plan, and then the files, unless there is only one."""
        for index, topics in enumerate(self.scene_texts):
            if index:
                yield ""
            yield from (f"{topic:<16}{text}" for topic, text in topics.items())
        if len(self.files) > 1:
            yield ""
            for status in self.files:
                relation = "in" if status.is_used else "beside"
                scene = f" ({relation} {status.scene})" if status.scene not in (None, status.name) else ""
                yield f"{'used' if status.is_used else 'skipped':<9}{status.name}: {status.reason}{scene}"


def inspect_inputs(context: DetectionContext, inventory: Inventory) -> Inspection:
    """Plan each scene, and issue its warnings. Raises `SemageoError` if there is only one scene, and it fails."""
    inspection = Inspection(sorted(inventory.statuses.values(), key=lambda status: (not status.is_used, status.name)))
    reporter = WarningReporter()
    for source in inventory.sources:
        try:
            plan = context.plan_scene(source)
        except SemageoError as error:
            if len(inventory.sources) == 1:
                raise
            inspection.failures.append((source.name, str(error)))
        else:
            reporter.report(plan.scene)
            inspection.scenes.append(describe_plan(plan))
            inspection.scene_texts.append(format_plan(plan, context.model.metadata, context.config))
    return inspection
