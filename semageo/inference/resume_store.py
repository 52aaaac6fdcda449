"""The resume state of a run: a SQLite file of tile results and finished scenes, which is also the run's lock."""

import sqlite3
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa

from semageo.errors import SemageoError, format_error
from semageo.files import get_file_signature
from semageo.inference.jobs import TileResult
from semageo.interrupts import call_on_forced_exit
from semageo.raster.tiles import TileIndex
from semageo.vector.formats import list_output_files
from semageo.vector.schema import DETECTION_SCHEMA

FORMAT_VERSION = 2
COMMIT_INTERVAL_S = 1.0
LOCK_TIMEOUT_S = 0.2

# Stored values of `outputs.content`. A file per scene has its scene key there instead.
COMPLETE_CONTENT = "complete"
INCOMPLETE_CONTENT = "incomplete"
UNKNOWN_CONTENT = ""

# Column names are part of the released format. In `tiles`, `search` is the job key, `level` the index of the tile grid,
# `sightings` the detections and `ground` the valid area. `earlier` and `written` are signatures of an output's files.
SCHEMA = f"""
    CREATE TABLE IF NOT EXISTS tiles (
        search TEXT, top INTEGER, level INTEGER, row INTEGER, col INTEGER, sightings BLOB, ground BLOB,
        PRIMARY KEY (search, top, level, row, col));
    CREATE TABLE IF NOT EXISTS features (scene TEXT, part INTEGER, content BLOB, PRIMARY KEY (scene, part));
    CREATE TABLE IF NOT EXISTS scenes (scene TEXT PRIMARY KEY, crs TEXT, dated INTEGER, footprint BLOB);
    CREATE TABLE IF NOT EXISTS outputs (name TEXT PRIMARY KEY, content TEXT, earlier TEXT, written TEXT, command TEXT);
    PRAGMA user_version = {FORMAT_VERSION};
"""


@dataclass(frozen=True)
class FinishedScene:
    crs: str | None
    has_acquisition_time: bool


def serialize_table(table: pa.Table) -> bytes:
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, table.schema) as writer:
        writer.write_table(table)
    return sink.getvalue().to_pybytes()


def deserialize_table(content: bytes) -> pa.Table:
    return pa.ipc.open_stream(content).read_all()


def _get_output_signature(output: Path) -> str | None:
    """Return a value that changes with any of the layer's files, or None if it has none."""
    signatures = [get_file_signature(file) for file in list_output_files(output)]
    return ",".join(filter(None, signatures)) or None


class ResumeStore:
    """Tile results are stored by job key, and features by scene key.

    An output belongs to the command that wrote it, identified by `command_key`.
    """

    def __init__(self, database: sqlite3.Connection, command_key: str) -> None:
        self._database = database
        self._command_key = command_key
        self._is_new = self.is_empty()
        self._last_commit_time = time.monotonic()

    def _commit(self, *, force: bool = False) -> None:
        if force or time.monotonic() - self._last_commit_time > COMMIT_INTERVAL_S:
            self._database.commit()
            self._last_commit_time = time.monotonic()

    def add_tile_result(self, result: TileResult, top_px: int) -> None:
        """`top_px` is the tile's top edge in grid pixels."""
        index = result.tile_index
        row = (result.job_key, top_px, index.grid_index, index.row, index.column, result.detections, result.valid_area)
        self._database.execute("INSERT OR REPLACE INTO tiles VALUES (?, ?, ?, ?, ?, ?, ?)", row)
        self._commit()

    def iter_tile_indices(self, job_key: str) -> Iterator[TileIndex]:
        return (
            TileIndex(*row)
            for row in self._database.execute("SELECT level, row, col FROM tiles WHERE search = ?", (job_key,))
        )

    def list_tile_detections(self, job_key: str, start_y: float, end_y: float) -> list[bytes]:
        """Return `TileResult.detections` for the tiles of a `SceneSection`, sorted by their top edges."""
        query = """
            SELECT sightings FROM tiles WHERE search = ? AND (top, level) > (?, 0) AND (top, level) <= (?, 0)
            ORDER BY top, level, row, col"""
        return [detections for (detections,) in self._database.execute(query, (job_key, start_y, end_y))]

    def list_valid_areas(self, job_key: str) -> list[bytes]:
        query = "SELECT ground FROM tiles WHERE search = ? AND ground NOT NULL ORDER BY top, level, row, col"
        return [valid_area for (valid_area,) in self._database.execute(query, (job_key,))]

    def discard_features(self, scene_key: str) -> None:
        self._database.execute("DELETE FROM features WHERE scene = ?", (scene_key,))

    def add_features(self, scene_key: str, tables: Iterable[pa.Table]) -> None:
        """Append to a scene's features. They are incomplete, and never read, until `finish_scene`."""
        (start,) = self._database.execute("SELECT count(*) FROM features WHERE scene = ?", (scene_key,)).fetchone()
        rows = ((scene_key, part, serialize_table(table)) for part, table in enumerate(tables, start))
        self._database.executemany("INSERT INTO features VALUES (?, ?, ?)", rows)

    def finish_scene(self, job_key: str, scene_key: str, scene: FinishedScene, footprint: pa.Table) -> None:
        """Mark a scene's features as complete, and delete its job's tile results."""
        scene_row = (scene_key, scene.crs, scene.has_acquisition_time, serialize_table(footprint))
        self._database.execute("INSERT INTO scenes VALUES (?, ?, ?, ?)", scene_row)
        self._database.execute("DELETE FROM tiles WHERE search = ?", (job_key,))
        self._commit()

    def list_scene_keys(self) -> set[str]:
        """Return the keys of the finished scenes."""
        return {key for (key,) in self._database.execute("SELECT scene FROM scenes")}

    def get_finished_scene(self, scene_key: str) -> FinishedScene | None:
        row = self._database.execute("SELECT crs, dated FROM scenes WHERE scene = ?", (scene_key,)).fetchone()
        if row is None:
            return None
        crs, has_acquisition_time = row
        return FinishedScene(crs, bool(has_acquisition_time))

    def read_footprint(self, scene_key: str) -> pa.Table:
        (content,) = self._database.execute("SELECT footprint FROM scenes WHERE scene = ?", (scene_key,)).fetchone()
        return deserialize_table(content)

    def iter_feature_tables(self, scene_key: str) -> Iterator[pa.Table]:
        """Yield tables of `DETECTION_SCHEMA`. Fields that an older version did not store are null."""
        query = "SELECT content FROM features WHERE scene = ? ORDER BY part"
        for (content,) in self._database.execute(query, (scene_key,)):
            tables = [DETECTION_SCHEMA.empty_table(), deserialize_table(content)]
            yield pa.concat_tables(tables, promote_options="default")

    @contextmanager
    def record_output(self, output: Path, content: str) -> Iterator[None]:
        """Record that the block writes `output`, so that the same command can replace it later."""
        name, earlier_signature = str(output.resolve()), _get_output_signature(output)
        earlier_row = self._database.execute("SELECT * FROM outputs WHERE name = ?", (name,)).fetchone()
        foreign_signature = earlier_signature if self.get_output_content(output) is None else None

        def store_row(row: tuple[str | None, ...] | None) -> None:
            self._database.execute("DELETE FROM outputs WHERE name = ?", (name,))
            if row:
                self._database.execute("INSERT INTO outputs VALUES (?, ?, ?, ?, ?)", row)
            self._commit(force=True)

        store_row((name, content, foreign_signature, None, self._command_key))
        try:
            yield
        except BaseException:
            if _get_output_signature(output) == earlier_signature:
                # A full disk can fail this too, which must not mask the output's error.
                with suppress(sqlite3.Error):
                    store_row(earlier_row)
            raise
        store_row((name, content, foreign_signature, _get_output_signature(output), self._command_key))

    def get_output_content(self, output: Path) -> str | None:
        """Return the content that this command recorded for `output`, or None if it is not its own or has changed.

        The content is `UNKNOWN_CONTENT` if the command was killed while writing.
        """
        query = "SELECT content, earlier, written FROM outputs WHERE name = ? AND command = ?"
        row = self._database.execute(query, (str(output.resolve()), self._command_key)).fetchone()
        if row is None or (signature := _get_output_signature(output)) is None:
            return None
        content, earlier, written = row
        if written is None:
            return UNKNOWN_CONTENT if signature != earlier else None
        return content if signature == written else None

    def adopt_v1_outputs(self, compute_scene_keys: Callable[[], set[str]]) -> None:
        """Version 1 did not record commands. Its outputs become this command's if all of its scenes are."""
        rows = self._database.execute("SELECT name, written FROM outputs WHERE command IS NULL").fetchall()
        if rows and self.list_scene_keys() <= compute_scene_keys():
            self._database.executemany(
                "UPDATE outputs SET command = ?, written = ? WHERE name = ?",
                [
                    (self._command_key, _get_output_signature(Path(name)), name)
                    for name, written in rows
                    if written and get_file_signature(Path(name)) == written
                ],
            )

    def release_outputs(self) -> None:
        """Forget this command's outputs. Everything is cleared unless another command's outputs remain."""
        self._database.execute("DELETE FROM outputs WHERE command = ?", (self._command_key,))
        rows = self._database.execute("SELECT name, written FROM outputs WHERE command NOT NULL").fetchall()
        if not any(_get_output_signature(Path(name)) == written for name, written in rows):
            self.clear()

    def discard_scenes(self, keys: Iterable[str]) -> None:
        self._database.executemany("DELETE FROM scenes WHERE scene = ?", ((key,) for key in keys))

    def clear_if_new(self) -> None:
        """Discard this run's work, unless the store also holds an earlier run's."""
        if self._is_new:
            self.clear()

    def count_tile_results(self) -> int:
        return self._database.execute("SELECT count(*) FROM tiles").fetchone()[0]

    def is_empty(self) -> bool:
        return not any(self._database.execute(f"SELECT 1 FROM {table}").fetchone() for table in ("tiles", "scenes"))

    def clear(self) -> None:
        self._database.executescript("BEGIN; DELETE FROM tiles; DELETE FROM scenes; DELETE FROM outputs; COMMIT")


def _open_database(path: Path | None) -> sqlite3.Connection:
    database = sqlite3.connect(path or "", timeout=LOCK_TIMEOUT_S, check_same_thread=False)
    try:
        database.executescript("PRAGMA locking_mode = EXCLUSIVE; PRAGMA synchronous = NORMAL; BEGIN EXCLUSIVE; COMMIT")
        (version,) = database.execute("PRAGMA user_version").fetchone()
        if version > FORMAT_VERSION:
            raise SemageoError(
                f"{path} holds the resume state of a newer semageo; upgrade, or delete it to start again"
            )
        migration = "ALTER TABLE outputs ADD COLUMN command TEXT;" if version == 1 else ""
        database.executescript(f"BEGIN; {migration} {SCHEMA} COMMIT")
    except BaseException:
        database.close()
        raise
    return database


@contextmanager
def open_resume_store(path: Path | None, command_key: str = "") -> Iterator[ResumeStore]:
    """Open and lock the store at `path`, or a temporary one. It is deleted on exit if it holds no work."""
    if path and any("\ud800" <= character <= "\udfff" for character in str(path)):
        raise SemageoError(f"the output path in {str(path)!a} is not valid UTF-8; choose another name")
    try:
        database = _open_database(path)
        store = ResumeStore(database, command_key)

        def close() -> None:
            try:
                database.commit()
                is_empty = store.is_empty()
            finally:
                database.close()
            if path and is_empty:
                path.unlink(missing_ok=True)

        try:
            with call_on_forced_exit(close):
                yield store
        except BaseException:
            with suppress(sqlite3.Error):
                close()
            raise
        close()
    except sqlite3.Error as error:
        code = getattr(error, "sqlite_errorname", "")
        if code.startswith("SQLITE_BUSY"):
            raise SemageoError(
                "another semageo run is writing this output; wait for it, or choose another output"
            ) from error
        remedy = "delete it to start again" if code in ("SQLITE_NOTADB", "SQLITE_CORRUPT") else "free space on its disk"
        raise SemageoError(f"cannot use the resume state {path or ''}: {format_error(error)}; {remedy}") from error
