"""The functions that `playfleet` hands on. docs/python.md describes them."""

import json
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from cluster import comparing
from cluster.apart import apart
from cluster.cli import dispatch, parser
from cluster.cli.config import settings_for
from cluster.evaluation import batch
from cluster.sweeps import sweep as sweeping
from playfleet.core.errors import PlayfleetError, UsageError
from playfleet.runs.opening import open_run
from playfleet.settings.uris import below, place

__all__ = ["compare", "evaluate", "sweep", "train"]


def train_here(
    config: str | Path | Mapping[str, Any] | None = None,
    *,
    settings: Mapping[str, Any] | None = None,
    **flags: Any,
) -> dict[str, Any]:
    """Train to the limit, and return the run's summary.

    `config` is a file, or what one would hold. `settings` are its keys by their dotted paths.
    `flags` are those of `playfleet train`: `env="CartPole-v1"`, `num_envs=4`, `resume=True`.
    """
    with tempfile.TemporaryDirectory(prefix="playfleet-") as folder:
        if isinstance(config, Mapping):
            content, config = json.dumps(config, default=str), Path(folder, "config.json")
            config.write_text(content, encoding="utf-8")
        options = parser.parse(["train", *_words(config, settings or {}, flags)])
        names = settings_for(options).settings.checkpoint_settings
        if names.inference:
            raise UsageError("playfleet.train does not take inference. Use playfleet.evaluate.")
        exit_code = dispatch.run(options)
    with open_run(below(place(names.results_dir), names.run_id)) as run:
        summary = run.status()
    if exit_code:
        raise PlayfleetError(f"{summary.message} To go on, pass resume=True.")
    return summary.model_dump(mode="json")


def _words(config: object, settings: Mapping[str, Any], flags: dict[str, Any]) -> Iterator[str]:
    env_args = flags.pop("env_args", None)
    if config:
        yield str(config)
    for key, value in settings.items():
        yield f"--set={key}={value if isinstance(value, str | Path) else json.dumps(value)}"
    for name, value in flags.items():
        flag = "--" + name.replace("_", "-")
        if value is not None and value is not False:
            yield flag if value is True else f"{flag}={value}"
    if env_args:
        yield from ["--env-args", *map(str, env_args)]


train = apart(train_here)
evaluate = apart(batch.evaluate)
sweep = apart(sweeping.sweep)
compare = comparing.compare
