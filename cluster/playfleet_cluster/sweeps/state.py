"""sweep.json: the little that a resume needs beside the trials' own folders."""

from dataclasses import replace
from typing import Any

from pydantic import ValidationError

from playfleet.core.errors import UsageError
from playfleet.runs import contents, replacement
from playfleet.runs.checkpoints.manifest import Versioned
from playfleet.runs.folder import SWEEP, RunFolder
from playfleet.runs.names import check_run_id
from playfleet.runs.opening import Location, open_run
from playfleet.runs.outputs import OutputFile
from playfleet.settings.loading import changes
from playfleet.settings.uris import join_location
from playfleet_cluster.sweeps.plan import SweepPlan, Trial, last_checkpoint, place_of

REPORT, BEST = "report.html", "best.yaml"
_DECISIVE = {"behaviors", "default_settings", "environment_parameters"}


class SweepState(Versioned):
    settings: dict[str, Any] = {}  # those on which all trials must agree
    trials: list[str] = []  # their folders
    stopped_early: list[str] = []  # combinations
    seed_step: int = 1  # between the seeds of a combination; a resume keeps it
    # From --force until the earlier sweep is deleted: its record, and each trial's last checkpoint.
    replaces: "SweepState | None" = None
    given_up: dict[str, int] = {}

    def save(self, sweep: Location) -> None:
        OutputFile(join_location(sweep, SWEEP), [".json"]).write(
            self.model_dump_json(indent=2).encode()
        )


def begin(folder: RunFolder, plan: SweepPlan, seeds: int) -> tuple[SweepState, list[Trial]]:
    """Start, resume or replace the sweep in this folder, as the settings ask."""
    wishes, sweep, before = plan.base.checkpoint_settings, place_of(plan.base), _read(folder)
    seed_step = before.seed_step if before and not wishes.force else plan.seed_step
    stored = () if wishes.force else [path.name for path in folder.path.glob("*")]
    trials = plan.trials(seeds, seed_step, stored)
    record = SweepState(
        settings=plan.base.model_dump(mode="json", include=_DECISIVE),
        trials=[trial.name for trial in trials],
        seed_step=seed_step,
    )
    if folder.holds_a_run():
        raise UsageError(f"{folder} holds a single run. Choose another --run-id for the sweep.")
    if before is None:
        if wishes.resume:
            raise UsageError(f"There is no sweep to resume in {folder}. Check --run-id.")
    elif wishes.force:
        record.replaces = before.model_copy(update={"replaces": None, "given_up": {}})
        for name in dict.fromkeys([*before.trials, *before.given_up]):
            record.given_up[name] = last_checkpoint(join_location(sweep, name))
    elif wishes.resume or wishes.auto_resume:
        _require_same(before, record)
        record.trials = list(dict.fromkeys([*before.trials, *record.trials]))
        record.stopped_early = before.stopped_early
        record.replaces = before.replaces
        record.given_up = {
            name: old
            for name, old in before.given_up.items()
            if last_checkpoint(join_location(sweep, name)) == old
        }
    else:
        raise UsageError(
            f"{folder} already holds a sweep. Continue it with --resume, "
            "replace it with --force, or choose another --run-id."
        )
    record.save(sweep)
    return record, [replace(trial, given_up=record.given_up.get(trial.name)) for trial in trials]


def conclude_replacement(record: SweepState, sweep: Location) -> bool:
    """Delete the earlier sweep if a trial has a checkpoint, and otherwise restore its record.

    Returns whether the folder now holds this sweep.
    """
    if not record.replaces:
        return True
    now = {
        name: last_checkpoint(join_location(sweep, name))
        for name in {*record.trials, *record.given_up}
    }
    if all(now[name] == record.given_up.get(name, 0) for name in record.trials):
        record.replaces.save(sweep)
        return False
    for name, old in record.given_up.items():
        if now[name] == old:
            _delete(join_location(sweep, name))
    for name in (REPORT, BEST):  # they would pass for this sweep's, if it ends early
        OutputFile(join_location(sweep, name), [".html", ".yaml"]).delete()
    record.replaces, record.given_up = None, {}
    record.save(sweep)
    return True


def _read(folder: RunFolder) -> SweepState | None:
    if not (path := folder.path / SWEEP).exists():
        return None
    try:
        SweepState.check(folder.show(path), content := folder.read(path))
        record = SweepState.model_validate_json(content)
    except ValidationError:
        raise UsageError(
            f"{folder.show(path)} is damaged. Delete it; the trials go on from their own folders."
        ) from None
    for name in (*record.trials, *record.given_up):
        check_run_id(name)
    return record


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
