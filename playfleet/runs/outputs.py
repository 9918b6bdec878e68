"""Output files that a user names, at a path or a URI: reports, and tables in three formats."""

import csv
import io
import json
import os
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from pathlib import Path, PurePosixPath
from typing import Any

from playfleet.core.errors import PlayfleetError, UsageError
from playfleet.runs import files
from playfleet.runs.folder import REPLACING, SWEEP
from playfleet.settings import uris

Rows = Sequence[dict[str, Any]]

_FORMULA_PREFIXES = ("=", "+", "-", "@", "\t", "\r")  # a spreadsheet would run such a cell


class OutputFile:
    """A file to write later. Creating this checks the name, so a mistake is found early."""

    def __init__(self, target: str | Path, suffixes: Collection[str]) -> None:
        self._location = uris.parse_location(target)
        self._shown = uris.without_credentials(str(target))
        local = isinstance(self._location, Path)
        name = str(self._location) if local else uris.split(str(self._location))[1]
        self.suffix = PurePosixPath(name).suffix.lower()
        if self.suffix not in suffixes:
            raise UsageError(f"{self._shown} shows no format. End it in {', '.join(suffixes)}.")
        if isinstance(self._location, Path):
            folder = next(filter(Path.exists, self._location.absolute().parents))
            if self._location.is_dir() or not (folder.is_dir() and os.access(folder, os.W_OK)):
                raise UsageError(f"{self._shown} cannot be written. Choose another path.")

    def __str__(self) -> str:
        return self._shown

    def write(self, content: bytes) -> None:
        """Replace the whole file. Raises PlayfleetError, without credentials, if that fails."""
        try:
            if isinstance(self._location, Path):
                files.write(self._location, content)
            else:
                from playfleet.runs.remote.store import ObjectStore

                ObjectStore(self._location).write("", content)
        except OSError as error:
            reason = uris.without_credentials(str(error.strerror or error))
            raise PlayfleetError(f"{self._shown} cannot be written: {reason}.") from error

    def refuse_foreign(self, signature: str) -> None:
        """Raise UsageError if the file exists, and lacks the text that this command puts in it."""
        if (content := _content(self._location)) and signature.encode() not in content:
            raise UsageError(
                f"{self._shown} exists, and this command did not write it. Choose another path, "
                "or replace it with --force."
            )

    def delete(self) -> None:
        """Delete the file, if it exists."""
        if isinstance(self._location, Path):
            files.delete(self._location)
        else:
            from playfleet.runs.remote.store import ObjectStore

            ObjectStore(self._location).delete("")


class TableFile:
    """An output file for rows, in the format that its suffix names: .json, .csv or .parquet."""

    def __init__(self, target: str | Path) -> None:
        self._file = OutputFile(target, _FORMATS)
        if _belongs_to_a_run(uris.parse_location(target)):
            raise UsageError(f"{self._file} is among a run's own files. Choose another path.")

    def write(self, rows: Rows) -> None:
        """Replace the file with these rows. A column that a row lacks is written as null."""
        columns = dict.fromkeys(column for row in rows for column in row)
        self._file.write(_FORMATS[self._file.suffix]([columns | row for row in rows]))


def _belongs_to_a_run(location: Path | str) -> bool:
    """Whether a run or a sweep keeps its summary, its manifests or its datasets there."""
    folder, name = uris.parent_and_name(location)
    above, folder_name = uris.parent_and_name(folder)
    if folder_name.casefold() in ("checkpoints", "episodes", "metrics"):
        return _exists(above, "configuration.yaml")
    if name.casefold() == SWEEP:
        return b'"trials"' in _content(location)
    return name.casefold() in ("summary.json", REPLACING) and _exists(folder, "configuration.yaml")


def _exists(folder: Path | str, name: str) -> bool:
    return bool(_content(uris.join_location(folder, name)))


def _content(location: Path | str) -> bytes:
    """A file's content, or nothing if it cannot be read."""
    with suppress(OSError):
        if isinstance(location, Path):
            return files.read(location)
        from playfleet.runs.remote.store import ObjectStore

        return ObjectStore(location).read()
    return b""


def _json(rows: Rows) -> bytes:
    return json.dumps(rows, indent=2).encode() + b"\n"


def _csv(rows: Rows) -> bytes:
    text = io.StringIO()
    lines = [*rows[:1], *(row.values() for row in rows)]
    csv.writer(text).writerows(map(_escape_formula, line) for line in lines)
    return text.getvalue().encode()


def _escape_formula(cell: object) -> object:
    return f"'{cell}" if isinstance(cell, str) and cell.startswith(_FORMULA_PREFIXES) else cell


def _parquet(rows: Rows) -> bytes:
    import pyarrow as pa
    import pyarrow.parquet as pq

    file = io.BytesIO()
    pq.write_table(pa.Table.from_pylist(rows), file)
    return file.getvalue()


_FORMATS: dict[str, Callable[[Rows], bytes]] = {".json": _json, ".csv": _csv, ".parquet": _parquet}
