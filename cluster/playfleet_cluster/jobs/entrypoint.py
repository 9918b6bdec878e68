"""The head's half of a submission. Each step is a job that runs this module.

The Jobs API can upload, but has no download. So a step answers in a line of its output.
"""

import base64
import json
import sys
from dataclasses import asdict
from pathlib import Path
from typing import Any

from playfleet import __version__
from playfleet.runs.folder import RunFolder
from playfleet_cluster.cli.outcome import train_on_this_cluster
from playfleet_cluster.jobs.uploads import receive, unpack

ANSWER = "playfleet answers: "


def main(version: str, step: str, *arguments: str) -> int:
    if version != __version__:
        _answer(None)
    elif step == "receive":
        _answer(receive(*arguments))
    elif step == "collect":
        _answer(collect(*arguments))
    elif step == "evaluate":
        _answer(evaluate(*arguments))
    else:
        return train(*arguments)
    return 0


def train(name: str) -> int:
    config, flags = unpack(name)
    return train_on_this_cluster([str(config), *flags])


def evaluate(name: str) -> dict[str, Any]:
    from playfleet.settings.loading import load
    from playfleet_cluster.evaluation.evaluate import results_of
    from playfleet_cluster.jobs.eval_spec import EvalJobSpec
    from playfleet_cluster.reporting import console

    config, (errand,) = unpack(name)
    with console.on_screen():
        (result,) = results_of(
            [EvalJobSpec.model_validate_json(errand).pair(load(config).settings)]
        )
    return asdict(result)


def collect(results_dir: str, run_id: str) -> dict[str, str]:
    run = RunFolder.of(results_dir, run_id)
    models = [*run.path.glob("*.onnx"), *run.path.glob("*_*.bin")]
    paths = filter(Path.is_file, [run.summary, run.configuration, *models])
    return {path.name: base64.b64encode(path.read_bytes()).decode() for path in paths}


def _answer(value: Any) -> None:
    print(ANSWER + json.dumps({"version": __version__, "value": value}))


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
