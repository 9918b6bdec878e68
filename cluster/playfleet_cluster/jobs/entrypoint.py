"""The head's half of a submission. Each step is a job that runs this module.

The Jobs API can upload, but has no download. So a step answers in a line of its output.
"""

import base64
import json
import os
import sys
from dataclasses import asdict
from pathlib import Path
from typing import Any

from playfleet import __version__
from playfleet.core.home import cache_folder
from playfleet.runs import files
from playfleet.runs.folder import RunFolder
from playfleet_cluster.cli.outcome import train_on_this_cluster
from playfleet_cluster.jobs.pieces import PieceStore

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


def receive(order: str, *packs: str) -> list[str]:
    """Keep what was uploaded, and name the pieces that the order still lacks."""
    store = _store()
    for content in filter(None, map(take_upload, packs)):
        store.add(content)
    missing = store.missing(store.order(order))
    store.prune()
    return missing


def take_upload(name: str) -> bytes | None:
    """Left alone, an upload stays in the head's memory for ten minutes, and is then dropped."""
    from ray._raylet import GcsClient  # type: ignore[attr-defined]

    cluster, key = GcsClient(address=os.environ["RAY_ADDRESS"]), f"gcs://{name}".encode()
    content: bytes | None = cluster.internal_kv_get(key)
    cluster.internal_kv_del(key, del_by_prefix=False)
    return content


def train(name: str) -> int:
    config, flags = _unpack(name)
    return train_on_this_cluster([str(config), *flags])


def evaluate(name: str) -> dict[str, Any]:
    from playfleet.settings.loading import load
    from playfleet_cluster.evaluation.evaluate import results_of
    from playfleet_cluster.jobs.eval_spec import EvalJobSpec
    from playfleet_cluster.reporting import console

    config, (errand,) = _unpack(name)
    with console.on_screen():
        (result,) = results_of(
            [EvalJobSpec.model_validate_json(errand).pair(load(config).settings)]
        )
    return asdict(result)


def _unpack(name: str) -> tuple[Path, list[str]]:
    store = _store()
    order = store.order(name)
    os.chdir(store.join(order))
    config = Path(f"config-{name[:8]}.yaml")
    files.write(config, order.config.encode())
    return config, order.flags


def collect(results_dir: str, run_id: str) -> dict[str, str]:
    run = RunFolder.of(results_dir, run_id)
    models = [*run.path.glob("*.onnx"), *run.path.glob("*_*.bin")]
    paths = filter(Path.is_file, [run.summary, run.configuration, *models])
    return {path.name: base64.b64encode(path.read_bytes()).decode() for path in paths}


def _store() -> PieceStore:
    return PieceStore(cache_folder("submitted"))


def _answer(value: Any) -> None:
    print(ANSWER + json.dumps({"version": __version__, "value": value}))


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
