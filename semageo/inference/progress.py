"""The progress bar of a run. Installed QGIS plugins parse its `NN%|` prefix."""

from tqdm import tqdm


class ProgressBar:
    """Counts scenes, or the tiles of a single scene. With `visible` None, it is shown only on a terminal."""

    def __init__(self, scene_count: int, visible: bool | None) -> None:
        self._scene_count = scene_count
        self._completed_scenes = 0.0
        unit = "tiles" if scene_count == 1 else "scenes"
        self._bar = tqdm(
            total=scene_count,
            bar_format="{percentage:3.0f}%|{bar}| {n:.0f}/{total} " + unit + " [{elapsed}<{remaining}]",
            disable=None if visible is None else not visible,
            delay=0.1,
            leave=False,
        )

    def start_scene(self, tile_count: int) -> None:
        if self._scene_count == 1:
            self._bar.reset(max(tile_count, 1))
            self._bar.delay = 0  # `reset` draws the bar, which `close` would not erase within the delay.

    def advance(self, scene_fraction: float) -> None:
        self._completed_scenes += scene_fraction
        position = self._completed_scenes * (self._bar.total or 1) / self._scene_count
        self._bar.update(round(position, 1) - self._bar.n)

    def close(self) -> None:
        self._bar.close()
