"""The commands that act on an existing run: `playfleet status`, `stop` and `replay`."""

import time
from argparse import Namespace
from functools import partial
from pathlib import Path

from rich.console import Console
from rich.text import Text

from playfleet.core.errors import PlayfleetError, UsageError
from playfleet.runs.opening import Location, open_run
from playfleet.runs.references import Reference, expand, find_run
from playfleet.settings.uris import without_credentials
from playfleet_cluster.reporting import view

INCIDENTS_SHOWN = 5
POLL_SECONDS = 0.2


def status(options: Namespace) -> int:
    """Print a run's summary, as text or as JSON."""
    return _show_status(named_run(options).whole_run(), options.json)


def stop(options: Namespace) -> int:
    """Ask a run or a sweep to save and end, and wait until it has."""
    return _stop_run(named_run(options).whole_run(), options.timeout)


def replay(options: Namespace) -> int:
    """Repeat the exchanges that led to an incident. Exits 0 whether or not the fault recurs."""
    return _replay_incident(options.incident, options.env, options.editor)


def named_run(options: Namespace) -> Reference:
    """Find the one run that a command's RUN names."""
    first, *others = expand(options.run, options.results_dir, Path.is_dir)
    if others:
        raise UsageError(
            f"{options.command} takes one run, and {len(others) + 1} match, such as "
            f"{without_credentials(first)} and {without_credentials(others[0])}. Name one."
        )
    return find_run(first, options.results_dir)


def _show_status(run: Location, as_json: bool) -> int:
    with open_run(run) as folder:
        summary = folder.status()
    if as_json:
        print(summary.model_dump_json(indent=2))
        return 0
    console = Console(highlight=False, soft_wrap=True)
    console.print(Text(f"{folder}: {summary.status}. {summary.message}".strip(), "bold"))
    lines = view.result_lines(summary)
    if summary.status == "running":
        lines = [
            *view.progress_lines(summary),
            view.faults_line(summary),
            *view.finding_lines(summary),
        ]
    for incident in summary.incidents[-INCIDENTS_SHOWN:]:
        when = time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(incident.time))
        lines.append(f"  {when}  {incident.message} ({incident.folder})")
    console.print(Text("\n".join(filter(None, lines))))
    return 0


def _stop_run(run: Location, timeout: float) -> int:
    deadline = time.monotonic() + timeout
    with open_run(run) as folder:
        folder.list_remote()
        if not folder.is_live():
            if not folder.holds_a_sweep():
                folder.status()
            print("It is not running.")
        while folder.is_live():
            folder.ask_to_stop()  # every time, as a run that is starting clears the request
            if time.monotonic() > deadline:
                raise PlayfleetError(
                    f"{folder} was asked to stop, and is still saving after {timeout:g} s. "
                    "It will end by itself; to wait longer, raise --timeout."
                )
            time.sleep(POLL_SECONDS)
        folder.stop_request.unlink(missing_ok=True)
        if folder.holds_a_sweep():
            print(f'{folder} is a sweep. To see how far it got: playfleet compare "{folder}"')
            return 0
    return _show_status(run, as_json=False)


def _replay_incident(incident: Path, env_path: str | None, editor: bool) -> int:
    from playfleet.engines.diagnostics import replay as replaying

    replaying.replay(incident, env_path=env_path, editor=editor, say=partial(print, flush=True))
    return 0
