"""A sweep's state in sweep.json, and how a sweep is started, resumed or replaced."""

from dataclasses import replace
from typing import Any

from pydantic import ValidationError

from playfleet.core.errors import UsageError
from playfleet.runs import contents, replacement
from playfleet.runs.folder import SWEEP, RunFolder
from playfleet.runs.names import check_run_id
from playfleet.runs.opening import Location, open_run
from playfleet.runs.outputs import OutputFile
from playfleet.runs.versioning import Versioned
from playfleet.settings.loading import changes
from playfleet.settings.uris import join_location
from playfleet_cluster.sweeps.plan import SweepPlan, Trial, last_checkpoint, run_location

REPORT_FILE, BEST_CONFIG_FILE = "report.html", "best.yaml"
_SHARED_KEYS = {"behaviors", "default_settings", "environment_parameters"}


class SweepState(Versioned):
    """The content of sweep.json: what a resume needs beyond the trials' own folders."""

    settings: dict[str, Any] = {}  # those on which all trials must agree
    trials: list[str] = []  # their folders
    stopped_early: list[str] = []  # combinations
    seed_step: int = 1  # between the seeds of a combination; a resume keeps it
    # Set from --force until the old sweep is deleted: its state, and its trials' last checkpoints.
    replaces: "SweepState | None" = None
    given_up: dict[str, int] = {}

    def save(self, sweep: Location) -> None:
        """Write sweep.json into the sweep's folder, which may be at a URI."""
        OutputFile(join_location(sweep, SWEEP), [".json"]).write(
            self.model_dump_json(indent=2).encode()
        )


def open_sweep(folder: RunFolder, plan: SweepPlan, seeds: int) -> tuple[SweepState, list[Trial]]:
    """Start, resume or replace the sweep in this folder, as the settings ask."""
    options, sweep, before = plan.base.checkpoint_settings, run_location(plan.base), _read(folder)
    seed_step = before.seed_step if before and not options.force else plan.seed_step
    stored = () if options.force else [path.name for path in folder.path.glob("*")]
    trials = plan.trials(seeds, seed_step, stored)
    state = SweepState(
        settings=plan.base.model_dump(mode="json", include=_SHARED_KEYS),
        trials=[trial.name for trial in trials],
        seed_step=seed_step,
    )
    if folder.holds_a_run():
        raise UsageError(f"{folder} holds a single run. Choose another --run-id for the sweep.")
    if before is None:
        if options.resume:
            raise UsageError(f"There is no sweep to resume in {folder}. Check --run-id.")
    elif options.force:
        state.replaces = before.model_copy(update={"replaces": None, "given_up": {}})
        for name in dict.fromkeys([*before.trials, *before.given_up]):
            state.given_up[name] = last_checkpoint(join_location(sweep, name))
    elif options.resume or options.auto_resume:
        _require_same(before, state)
        state.trials = list(dict.fromkeys([*before.trials, *state.trials]))
        state.stopped_early = before.stopped_early
        state.replaces = before.replaces
        state.given_up = {
            name: old
            for name, old in before.given_up.items()
            if last_checkpoint(join_location(sweep, name)) == old
        }
    else:
        raise UsageError(
            f"{folder} already holds a sweep. Continue it with --resume, "
            "replace it with --force, or choose another --run-id."
        )
    state.save(sweep)
    return state, [
        replace(trial, old_checkpoint=state.given_up.get(trial.name)) for trial in trials
    ]


def conclude_replacement(state: SweepState, sweep: Location) -> bool:
    """Delete the earlier sweep if a trial has a checkpoint, and otherwise restore its state.

    Returns whether the folder now holds this sweep.
    """
    if not state.replaces:
        return True
    now = {
        name: last_checkpoint(join_location(sweep, name))
        for name in {*state.trials, *state.given_up}
    }
    if all(now[name] == state.given_up.get(name, 0) for name in state.trials):
        state.replaces.save(sweep)
        return False
    for name, old in state.given_up.items():
        if now[name] == old:
            _delete(join_location(sweep, name))
    for name in (
        REPORT_FILE,
        BEST_CONFIG_FILE,
    ):  # they would pass for this sweep's, if it ends early
        OutputFile(join_location(sweep, name), [".html", ".yaml"]).delete()
    state.replaces, state.given_up = None, {}
    state.save(sweep)
    return True


def _read(folder: RunFolder) -> SweepState | None:
    if not (path := folder.path / SWEEP).exists():
        return None
    try:
        SweepState.check(folder.show(path), content := folder.read(path))
        state = SweepState.model_validate_json(content)
    except ValidationError:
        raise UsageError(
            f"{folder.show(path)} is damaged. Delete it; the trials resume from their own folders."
        ) from None
    for name in (*state.trials, *state.given_up):
        check_run_id(name)
    return state


def _require_same(before: SweepState, now: SweepState) -> None:
    if changed := [c for c in changes(before.settings, now.settings) if ".max_steps:" not in c]:
        raise UsageError(
            f"The sweep began with other settings ({'; '.join(changed)}), so its old and new "
            "trials could not be compared. Undo that, or choose another --run-id."
        )


def _delete(trial: Location) -> None:
    with open_run(trial) as run, run.locked():
        replacement.conclude(run)
        contents.delete_run(run)
        run.begin()
        run.sync()
