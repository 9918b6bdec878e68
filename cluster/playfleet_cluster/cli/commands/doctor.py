"""`playfleet doctor`: tries each thing that a run needs, and says how to fix what fails."""

import importlib
import math
import platform
import shutil
import sys
from argparse import Namespace
from collections.abc import Callable
from contextlib import closing
from functools import partial
from importlib.metadata import version
from pathlib import Path

from playfleet.core.engine import EngineGone
from playfleet.core.errors import PlayfleetError
from playfleet.core.scratch import Scratch
from playfleet.engines.builds.build import Build, locate
from playfleet.engines.diagnostics.description import describe
from playfleet.engines.diagnostics.survey import starter_config, survey
from playfleet.engines.launch import Launch, editor_port_hint
from playfleet.settings.schema import RunSettings
from playfleet.system import VISUAL_CPP, missing_runtime
from playfleet_cluster.cli.options import settings_for
from playfleet_cluster.runtime import object_store
from playfleet_cluster.runtime.local import LocalRay

MIN_SHARED_MEMORY = 2**30
SURVEY_SECONDS = 3


def doctor(options: Namespace) -> int:
    """Check this machine, and a game if one is given. Exits 1 if any check fails."""
    return _run_checks(settings_for(options).settings, options.editor)


def _run_checks(settings: RunSettings, editor: bool) -> int:
    env = settings.env_settings
    checks: dict[str, Callable[[], str]] = {
        "Python": _python,
        "Ray": _ray,
        "Shared memory": partial(check_shared_memory, object_store.SHARED_MEMORY),
        "GPU": partial(_gpu, settings.torch_settings.device),
    }
    if env.env_path:
        env.env_path = locate(settings)
        env.env_path = Build(settings).program
    if env.env_path or editor:
        checks["Game"] = partial(_game, settings)
    failed = False
    for name, check in checks.items():
        try:
            print(f"ok    {name}: {check()}", flush=True)
        except (PlayfleetError, EngineGone) as error:
            failed = True
            print(f"FAIL  {name}: {error}", flush=True)
        except (ImportError, OSError) as error:
            failed = True
            print(f"FAIL  {name}: {str(error).rstrip('.')}. {_advice_for(error)}")
    return int(failed)


def _advice_for(error: Exception) -> str:
    """Suggest a fix for a failed import. A DLL that does not load usually means an old runtime."""
    if "dll" in str(error).lower():
        return missing_runtime() or f"Install the newest {VISUAL_CPP}"
    return "Reinstall playfleet, in a fresh environment."


def _python() -> str:
    found = f"{platform.python_version()} on {platform.system()} {platform.machine()}"
    if sys.maxsize < 2**32:
        raise PlayfleetError(f"{found} is a 32-bit build. Install a 64-bit Python.")
    if problem := missing_runtime():
        raise PlayfleetError(problem)
    importlib.import_module("onnxruntime")  # which every worker needs
    return f"{found}; torch {version('torch')}."


def _ray() -> str:
    if missing_runtime():
        raise PlayfleetError("It cannot start without that runtime.")
    with Scratch() as logs, closing(LocalRay(logs / "ray.log")) as local:
        local.connect()
        import ray

        try:
            ray.get(ray.remote(platform.python_version).remote(), timeout=120)
        except ray.exceptions.RayError as error:
            raise PlayfleetError(f"It starts, but runs no task: {error} Reinstall it.") from error
        return f"{ray.__version__} started and ran a task; {ray.cluster_resources()['CPU']:g} CPUs."


def check_shared_memory(path: Path) -> str:
    """Describe the free shared memory. Raises PlayfleetError if it is too small for steps."""
    if not path.is_dir():
        return "the system provides it as needed."
    free = shutil.disk_usage(path).free
    wanted = object_store.wanted_shared_memory()
    size = math.ceil(wanted / 2**30) + 1
    advice = f"Give it {size} GB; in Docker, with --shm-size={size}g."
    if free < min(MIN_SHARED_MEMORY, wanted):
        raise PlayfleetError(
            f"{path} has only {free >> 20} MB free, so steps would travel through the disk. "
            f"{advice}"
        )
    found = f"{free / 2**30:.1f} GB free."
    if free < wanted:
        return f"{found} Camera images would travel through the disk. {advice}"
    return found


def _gpu(requested: str | None) -> str:
    from playfleet.learning.backend.device import choose_device, diagnose_gpu

    if requested:
        return f"{choose_device(requested)[0]} ran a kernel."
    gpu = diagnose_gpu()
    if gpu.present and not gpu.usable:
        raise PlayfleetError(gpu.message)
    return gpu.message if gpu.usable else f"{gpu.message} The learner will use the CPU."


def _game(settings: RunSettings) -> str:
    if not settings.env_settings.env_path:
        print(f"Press Play in the Editor.{editor_port_hint(settings)}", flush=True)
    with Scratch() as logs:
        seen = survey(Launch(settings, 0, 0, logs, {}), SURVEY_SECONDS)
    lines = [f"{seen.steps_per_second:,.0f} steps/s with random actions, in one engine."]
    lines += [line for behavior in seen.behaviors for line in describe(behavior)]
    found = "\n      ".join([*lines, *seen.notices])
    return f"{found}\n\nA config to start from:\n\n{starter_config(seen)}"
