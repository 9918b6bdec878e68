"""Rows as a .json, .csv or .parquet file, here or at a URI."""

import csv
import io
import json
import os
from collections.abc import Callable, Collection, Sequence
from pathlib import Path, PurePosixPath
from typing import Any

from playfleet.core.errors import PlayfleetError, UsageError
from playfleet.runs import files
from playfleet.settings import uris

Rows = Sequence[dict[str, Any]]

_FORMULA = ("=", "+", "-", "@", "\t", "\r")  # a spreadsheet runs a cell that begins so


class OutputFile:
    """Made before the work begins, so that a wrong name is not found at the end of a night."""

    def __init__(self, target: str | Path, suffixes: Collection[str]) -> None:
        self._place, self._shown = (
            uris.parse_location(target),
            uris.without_credentials(str(target)),
        )
        local = isinstance(self._place, Path)
        name = str(self._place) if local else uris.split(str(self._place))[1]
        self.suffix = PurePosixPath(name).suffix.lower()
        if self.suffix not in suffixes:
            raise UsageError(f"{self._shown} shows no format. End it in {', '.join(suffixes)}.")
        if isinstance(self._place, Path):
            folder = next(filter(Path.exists, self._place.absolute().parents))
            if self._place.is_dir() or not (folder.is_dir() and os.access(folder, os.W_OK)):
                raise UsageError(f"{self._shown} cannot be written. Choose another path.")

    def __str__(self) -> str:
        return self._shown

    def write(self, content: bytes) -> None:
        """The file is replaced whole."""
        try:
            if isinstance(self._place, Path):
                files.write(self._place, content)
            else:
                from playfleet.runs.remote.store import ObjectStore

                ObjectStore(self._place).write("", content)
        except OSError as error:
            reason = uris.without_credentials(str(error.strerror or error))
            raise PlayfleetError(f"{self._shown} cannot be written: {reason}.") from error

    def delete(self) -> None:
        if isinstance(self._place, Path):
            files.delete(self._place)
        else:
            from playfleet.runs.remote.store import ObjectStore

            ObjectStore(self._place).delete("")


class TableFile:
    def __init__(self, target: str | Path) -> None:
        self._file = OutputFile(target, _FORMATS)

    def write(self, rows: Rows) -> None:
        """Every row gets every column."""
        columns = dict.fromkeys(column for row in rows for column in row)
        self._file.write(_FORMATS[self._file.suffix]([columns | row for row in rows]))


def _json(rows: Rows) -> bytes:
    return json.dumps(rows, indent=2).encode() + b"\n"


def _csv(rows: Rows) -> bytes:
    text = io.StringIO()
    lines = [*rows[:1], *(row.values() for row in rows)]
    csv.writer(text).writerows(map(_inert, line) for line in lines)
    return text.getvalue().encode()


def _inert(cell: object) -> object:
    return f"'{cell}" if isinstance(cell, str) and cell.startswith(_FORMULA) else cell


def _parquet(rows: Rows) -> bytes:
    import pyarrow as pa
    import pyarrow.parquet as pq

    file = io.BytesIO()
    pq.write_table(pa.Table.from_pylist(rows), file)
    return file.getvalue()


_FORMATS: dict[str, Callable[[Rows], bytes]] = {".json": _json, ".csv": _csv, ".parquet": _parquet}
