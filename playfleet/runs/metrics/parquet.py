"""Parquet datasets that can be read at any moment.

Only the last file grows, and it is replaced whole, so a reader never meets half a file or a row
twice, and no compaction is needed. Where replacing a file can spoil a read of it, as on S3, the
last file grows under a name that readers pass by, and is never changed once they can see it.
"""

import logging
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from playfleet.core.imports import not_importing
from playfleet.runs import files
from playfleet.runs.versioning import FORMAT_VERSION

log = logging.getLogger(__name__)

ROWS_IN_A_FILE = 250_000
HIDDEN_SHARE = 1 / 8  # of the rows before it, so 2 million rows take about 100 files

_STAMP = {"format_version": str(FORMAT_VERSION)}
_COMMON = [("behavior", pa.string()), ("step", pa.int64()), ("time", pa.float64())]
EPISODES = pa.schema(
    [
        *_COMMON,
        ("return", pa.float64()),
        ("group_return", pa.float64()),
        ("length", pa.int64()),
        ("truncated", pa.bool_()),
        ("engine", pa.int32()),
        ("score", pa.float64()),  # the behavior's, once this episode was in
        ("lessons_done", pa.int32()),  # of all parameters, at that time
    ],
    _STAMP,
)
METRICS = pa.schema([*_COMMON, ("tag", pa.string()), ("value", pa.float64())], _STAMP)


def do_without_pandas() -> None:
    """Keep Arrow from importing pandas for its first array, which takes 0.3 s and is not needed.

    It still imports pandas when a table is converted.
    """
    with not_importing("pandas"):
        pa.array([])


def decode(content: bytes, schema: Any) -> Any:
    """Read a file's table. Columns that its format did not have yet are null."""
    table = pq.ParquetFile(pa.BufferReader(content)).read(use_threads=False)
    columns = [
        table[column.name] if column.name in table.schema.names else pa.nulls(len(table))
        for column in schema
    ]
    return pa.table(columns, schema=schema)


class Dataset:
    """A folder of Parquet files that rows are appended to.

    Rows and truncations wait in memory for as long as they cannot be written.
    """

    def __init__(self, folder: Path, schema: Any, rows_in_a_file: int = ROWS_IN_A_FILE) -> None:
        self._folder, self._schema, self._rows_in_a_file = folder, schema, rows_in_a_file
        self._number = 0
        self._tail = schema.empty_table()  # the last file, as it is on disk
        self._unwritten: list[Sequence[Any]] = []
        self._truncation_due: Mapping[str, int] | None = None
        self._held: dict[int, Mapping[str, int]] = {}  # files that are open elsewhere, still whole

    def append(self, rows: Sequence[Sequence[Any]]) -> None:
        """Add rows, which the next `flush` writes."""
        self._unwritten += rows

    def flush(self) -> None:
        """Carry out any truncation, and write the new rows. Raises OSError."""
        if self._truncation_due is not None:
            self._truncate_files(self._truncation_due)
            self._truncation_due = None
        if self._unwritten:
            columns = zip(*self._unwritten, strict=True)
            self._add(pa.table([list(column) for column in columns], schema=self._schema))
            self._unwritten = []
        for number, steps in list(self._held.items()):
            with suppress(FileNotFoundError):
                self._truncate_file(number, steps)
            del self._held[number]

    def finish(self) -> None:
        """Flush for the last time."""
        self.flush()

    def truncate(self, steps: Mapping[str, int]) -> None:
        """Drop the rows past each behavior's count, at the next `flush`. Precedes any append."""
        self._unwritten = [row for row in self._unwritten if row[1] <= steps.get(row[0], 0)]
        self._truncation_due = combine_truncations(steps, self._truncation_due)

    def _add(self, rows: Any) -> None:
        if len(self._tail) < self._rows_in_a_file:
            tail = self._tail_with(rows)
            with suppress(PermissionError):  # a viewer on Windows holds it, so the next one begins
                self._write(self._number, tail, files.BRIEF_SECONDS)
                self._tail = tail
                return
        self._write(self._number + 1, rows)
        self._number, self._tail = self._number + 1, rows

    def _truncate_files(self, steps: Mapping[str, int]) -> None:
        paths = sorted(self._folder.glob("part-*.parquet"))
        numbers = [int(path.stem.removeprefix("part-")) for path in paths]
        last = None
        for number in numbers:
            try:
                table = self._truncate_file(
                    number, combine_truncations(steps, self._held.get(number))
                )
                last = last if table is None else (number, table)
                self._held.pop(number, None)
            except PermissionError:  # new rows go into a later file, and do not wait for this one
                self._held[number], last = combine_truncations(steps, self._held.get(number)), None
        self._number, self._tail = last or (
            max(numbers, default=-1) + 1,
            self._schema.empty_table(),
        )
        if not last:
            self._write(self._number, self._tail)

    def _truncate_file(self, number: int, steps: Mapping[str, int]) -> Any:
        path = self._path(number)
        content = files.read(path)
        try:
            table = decode(content, self._schema)
        except (pa.ArrowException, OSError):
            log.warning("%s is damaged, and is set aside.", path)
            path.replace(path.with_name(f"_damaged-{path.name}"))
            return None
        names = table["behavior"].combine_chunks().dictionary_encode()
        limits = pa.array([steps.get(name, 0) for name in names.dictionary.to_pylist()], "int64")
        inside = table["step"].to_numpy() <= limits.to_numpy()[names.indices.to_numpy()]
        if not inside.all():
            self._write(number, table := table.filter(inside), files.BRIEF_SECONDS)
        return table

    def _tail_with(self, rows: Any) -> Any:
        tail = pa.concat_tables([self._tail, rows])
        return tail.combine_chunks() if tail.column(0).num_chunks > 100 else tail

    def _path(self, number: int) -> Path:
        return self._folder / f"part-{number:06}.parquet"

    def _write(self, number: int, table: Any, patience: float = files.PATIENCE_SECONDS) -> None:
        files.write(self._path(number), _encode(table), patience)


class WriteOnceDataset(Dataset):
    """A dataset for a store, where a file that readers can see is never appended to."""

    _shown = 0  # rows

    def finish(self) -> None:
        """Flush, and show readers the newest rows too."""
        self.flush()
        if len(self._tail):
            self._show(self._tail)

    def _add(self, rows: Any) -> None:
        tail = self._tail_with(rows)
        if len(tail) >= min(self._rows_in_a_file, self._shown * HIDDEN_SHARE):
            self._show(tail)
        else:
            files.write(self._hidden(self._path(self._number)), _encode(tail))
            self._tail = tail

    def _truncate_files(self, steps: Mapping[str, int]) -> None:
        for hidden in self._folder.glob("_part-*.parquet"):
            if not (shown := hidden.with_name(hidden.name[1:])).exists():
                files.write(shown, hidden.read_bytes())
            files.delete(hidden)
        super()._truncate_files(steps)
        self._number, self._tail = self._number + 1, self._schema.empty_table()
        self._shown = sum(pq.read_metadata(p).num_rows for p in self._folder.glob("part-*.parquet"))

    def _show(self, tail: Any) -> None:
        self._write(self._number, tail)
        with suppress(OSError):  # the next cut knows it for a leftover
            files.delete(self._hidden(self._path(self._number)))
        self._shown += len(tail)
        self._number, self._tail = self._number + 1, self._schema.empty_table()

    @staticmethod
    def _hidden(path: Path) -> Path:
        return path.with_name(f"_{path.name}")


def combine_truncations(
    steps: Mapping[str, int], earlier: Mapping[str, int] | None
) -> Mapping[str, int]:
    """Combine a truncation with an earlier one that has yet to be carried out."""
    if earlier is None:
        return steps
    return {name: min(count, earlier.get(name, 0)) for name, count in steps.items()}


def _encode(table: Any) -> bytes:
    buffer = pa.BufferOutputStream()
    pq.write_table(table, buffer, compression="zstd")
    return bytes(buffer.getvalue())
