"""Reads a run's summary and tables for `playfleet.load_run`, whether it is live or has ended."""

import logging
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pyarrow as pa

from playfleet.runs.folder import RunFolder
from playfleet.runs.metrics import parquet
from playfleet.runs.opening import open_run
from playfleet.runs.references import find_run

log = logging.getLogger(__name__)


@dataclass(frozen=True, slots=True)
class RunData:
    """A run's summary, and its episodes and metrics as Arrow tables."""

    summary: dict[str, Any]  # as `playfleet status --json` prints it
    episodes: pa.Table
    metrics: pa.Table


def load_run(run: str | Path, *, results_dir: str | Path = "results") -> RunData:
    """Read a run, named by its id, folder or URI. Nothing is written."""
    with open_run(find_run(str(run), str(results_dir)).whole_run()) as folder:
        summary = folder.status().model_dump(mode="json")
        folder.list_remote()
        return RunData(
            summary,
            read_table(folder, folder.episodes, parquet.EPISODES),
            read_table(folder, folder.metrics, parquet.METRICS),
        )


def read_table(run: RunFolder, dataset: Path, schema: pa.Schema) -> pa.Table:
    """Read a Parquet dataset as one table. A damaged part is skipped with a warning."""
    parts = [schema.empty_table()]
    for path in sorted(dataset.glob("part-*.parquet")):
        try:
            parts.append(parquet.decode(run.read(path), schema))
        except (pa.ArrowException, OSError):
            log.warning("%s cannot be read, so its %s are missing.", run.show(path), dataset.name)
    return pa.concat_tables(parts)
