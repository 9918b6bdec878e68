"""`playfleet doctor`: each check does the real thing, and a failed one names the cure."""

import platform
import shutil
import sys
import tempfile
from collections.abc import Callable
from contextlib import closing
from functools import partial
from importlib.metadata import version
from pathlib import Path

from cluster.builds import Build, locate
from cluster.local_ray import LocalRay
from playfleet.core.engine import EngineGone
from playfleet.core.errors import PlayfleetError
from playfleet.engines.launch import Launch, name_editor_port
from playfleet.engines.survey import starter_config, survey
from playfleet.settings.schema import RunSettings

LEAST_SHARED_MEMORY = 2**30
SURVEY_SECONDS = 3
SHARED_MEMORY = Path("/dev/shm")


def doctor(settings: RunSettings, editor: bool) -> int:
    env = settings.env_settings
    checks: dict[str, Callable[[], str]] = {
        "Python": _python,
        "Ray": _ray,
        "Shared memory": partial(check_shared_memory, SHARED_MEMORY),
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
            print(f"FAIL  {name}: {error}. Install playfleet anew, in a fresh environment.")
    return int(failed)


def _python() -> str:
    found = f"{platform.python_version()} on {platform.system()} {platform.machine()}"
    if sys.maxsize < 2**32:
        raise PlayfleetError(f"{found} is a 32-bit build. Install a 64-bit Python.")
    return f"{found}; torch {version('torch')}."


def _ray() -> str:
    with (
        tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as logs,
        closing(LocalRay(Path(logs) / "ray.log")) as local,
    ):
        try:
            local.connect()
        except PlayfleetError:
            said = (Path(logs) / "ray.log").read_text(errors="replace").strip().splitlines()[-3:]
            raise PlayfleetError(
                f"It does not start: {' '.join(said)} Check that a firewall lets Python listen on "
                "127.0.0.1, and that the temporary folder has room."
            ) from None
        import ray

        try:
            ray.get(ray.remote(platform.python_version).remote(), timeout=120)
        except ray.exceptions.RayError as error:
            raise PlayfleetError(f"It starts, but runs no task: {error} Reinstall it.") from error
        return f"{ray.__version__} started and ran a task; {ray.cluster_resources()['CPU']:g} CPUs."


def check_shared_memory(path: Path) -> str:
    if not path.is_dir():
        return "the system provides it as needed."
    free = shutil.disk_usage(path).free
    if free < LEAST_SHARED_MEMORY:
        raise PlayfleetError(
            f"{path} has only {free / 2**20:.0f} MB free, so steps would travel through the disk. "
            "Give it 1 GB or more; in Docker, with --shm-size=2g."
        )
    return f"{free / 2**30:.1f} GB free."


def _gpu(requested: str | None) -> str:
    from playfleet.learning.device import choose_device, diagnose_gpu

    if requested:
        return f"{choose_device(requested)[0]} ran a kernel."
    gpu = diagnose_gpu()
    if gpu.present and not gpu.usable:
        raise PlayfleetError(gpu.message)
    return gpu.message if gpu.usable else f"{gpu.message} The learner will use the CPU."


def _game(settings: RunSettings) -> str:
    if not settings.env_settings.env_path:
        print(f"Press Play in the Editor.{name_editor_port(settings)}", flush=True)
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as logs:
        seen = survey(Launch(settings, 0, 0, Path(logs), {}), SURVEY_SECONDS)
    lines = [f"{seen.steps_per_second:,.0f} steps/s with random actions, in one engine."]
    for behavior in seen.behaviors:
        teams = ", ".join(map(str, sorted(behavior.teams)))
        lines.append(f"{behavior.spec.name}: {behavior.agents} agents, team {teams}")
        lines.append(f"  {behavior.spec.describe()}")
        lines += [
            f"  sensor {index}: {sensor.name or '(no name)'} {list(sensor.shape)}"
            for index, sensor in enumerate(behavior.spec.sensors)
        ]
    found = "\n      ".join([*lines, *seen.notices])
    return f"{found}\n\nA config to start from:\n\n{starter_config(seen)}"
