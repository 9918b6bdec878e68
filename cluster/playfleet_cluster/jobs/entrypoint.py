"""The head's side of a submission. Each remote call is a Ray job that runs `main`.

The Jobs API can upload but not download, so a call prints its result as one line of its output.
Training and evaluation are imported only by their own calls, so that the others start quickly.
"""

import base64
import json
from dataclasses import asdict
from pathlib import Path
from typing import Any

from playfleet import __version__
from playfleet.runs.folder import RunFolder
from playfleet_cluster.jobs.remote import RESULT_PREFIX
from playfleet_cluster.jobs.uploads import receive, unpack
from playfleet_cluster.reporting.exit_status import print_outcome, reporting_errors
from playfleet_cluster.resolve import training_settings


def main(version: str, call: str, *arguments: str) -> int:
    """Run one remote call. A client with another version gets only this version as its result."""
    if version != __version__:
        _print_result(None)
    elif call == "receive":
        _print_result(receive(*arguments))
    elif call == "collect":
        _print_result(collect(*arguments))
    elif call == "evaluate":
        _print_result(evaluate(*arguments))
    else:
        return train(*arguments)
    return 0


def train(manifest: str) -> int:
    """Unpack a submitted run, train it on this cluster, and print the outcome line."""
    config, switches = unpack(manifest)
    with reporting_errors() as status:
        from playfleet_cluster.train import train as train_here

        flags = [("--address", "auto"), *((switch, True) for switch in switches)]
        settings, notes = training_settings(config, flags)
        status.debug = settings.debug
        status.code = train_here(settings, notes)
    print_outcome(status.code)
    return status.code


def evaluate(manifest: str) -> dict[str, Any]:
    """Unpack a submitted evaluation task, play it on this cluster, and return its result."""
    from playfleet.settings.loading import load
    from playfleet_cluster.evaluation.local import play_all
    from playfleet_cluster.jobs.evaluate import EvalJobSpec
    from playfleet_cluster.reporting import console

    config, (spec,) = unpack(manifest)
    with console.on_screen():
        (result,) = play_all([EvalJobSpec.model_validate_json(spec).to_task(load(config).settings)])
    return asdict(result)


def collect(results_dir: str, run_id: str) -> dict[str, str]:
    """Return a run's summary, configuration and models in base64, by file name."""
    run = RunFolder.of(results_dir, run_id)
    models = [*run.path.glob("*.onnx"), *run.path.glob("*_*.bin")]
    paths = filter(Path.is_file, [run.summary, run.configuration, *models])
    return {path.name: base64.b64encode(path.read_bytes()).decode() for path in paths}


def _print_result(value: Any) -> None:
    print(RESULT_PREFIX + json.dumps({"version": __version__, "value": value}))
