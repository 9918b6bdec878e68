"""`playfleet status`."""

import time
from pathlib import Path

from rich.console import Console
from rich.text import Text

from cluster import view
from playfleet.core.errors import UsageError
from playfleet.runs.folder import RunFolder
from playfleet.runs.opening import open_run
from playfleet.runs.summary import Summary

INCIDENTS_SHOWN = 5


def status(run: Path | str, as_json: bool) -> int:
    with open_run(run) as folder:
        live = folder.is_live()  # first: a run writes its last summary before it lets go
        summary = read_summary(folder)
    if summary.status == "running" and not live:
        summary.status, summary.engines = "failed", []
        cause = "was killed, or cannot reach the store" if folder.is_remote else "was killed"
        summary.message = f"Its process {cause}. Repeat its command with --resume."
    if as_json:
        print(summary.model_dump_json(indent=2))
        return 0
    console = Console(highlight=False, soft_wrap=True)
    console.print(Text(f"{folder}: {summary.status}. {summary.message}".strip(), "bold"))
    lines = view.result_lines(summary)
    if summary.status == "running":
        lines = [*view.progress_lines(summary), view.faults_line(summary)]
    for incident in summary.incidents[-INCIDENTS_SHOWN:]:
        when = time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(incident.time))
        lines.append(f"  {when}  {incident.message} ({incident.folder})")
    console.print(Text("\n".join(filter(None, lines))))
    return 0


def read_summary(folder: RunFolder) -> Summary:
    if summary := folder.read_summary():
        return summary
    raise UsageError(
        f"{folder} has no readable summary.json, so it is no run of playfleet's. "
        "Name a run's folder, or its id with --results-dir."
    )
