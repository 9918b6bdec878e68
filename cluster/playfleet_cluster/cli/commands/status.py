"""`playfleet status`."""

import time
from pathlib import Path

from rich.console import Console
from rich.text import Text

from playfleet.runs.opening import open_run
from playfleet_cluster.reporting import view

INCIDENTS_SHOWN = 5


def status(run: Path | str, as_json: bool) -> int:
    with open_run(run) as folder:
        summary = folder.status()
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
