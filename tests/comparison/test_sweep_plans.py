import json
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

from playfleet.core.errors import UsageError
from playfleet.runs.checkpoints.state import BehaviorCheckpoint, Checkpoint
from playfleet.runs.checkpoints.store import CheckpointStore
from playfleet.runs.folder import RunFolder
from playfleet.settings.overrides import Override
from playfleet.settings.schema import RunSettings
from playfleet_cluster.cli import main
from playfleet_cluster.sweeps.plan import SweepPlan
from playfleet_cluster.sweeps.space import Range, combinations, grid_values
from playfleet_cluster.sweeps.state import conclude_replacement, open_sweep
from playfleet_cluster.sweeps.sweep import Sweep, sweep
from tests.comparison.runs import write_run


@pytest.fixture(autouse=True)
def _elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def plan(*values, **settings):
    given = {"env_settings__env_path": "CartPole-v1", **settings}
    made = SweepPlan(
        None, [Override(key.replace("__", "."), value) for key, value in given.items()]
    )
    for each in values:
        made.add(each)
    return made


@pytest.mark.parametrize(
    ("text", "values"),
    [("0.1:0.3", [0.1, 0.2, 0.3]), ("1e-5 : 1E-1:LOG", [1e-5, 1e-3, 0.1]), ("1:4", [1, 3, 4])],
)
def test_a_range_at_its_ends_and_its_middle(text, values):
    assert [Range.parse("key", text).at(share) for share in (0, 0.5, 1)] == values


def test_every_point_of_the_grid_gets_the_same_draws_and_more_samples_keep_them():
    few, many = (combinations({"a": [1, 2]}, {"b": "0.0:1"}, n, 1, seed=0) for n in (3, 5))
    assert [each["a"] for each in few] == [1, 1, 1, 2, 2, 2]
    assert [each["b"] for each in few] == 2 * [each["b"] for each in many[:3]]
    assert len({each["b"] for each in many}) == 5


def test_grid_values_are_read_as_set_reads_them():
    assert grid_values("key", "3e-4, null,Linear,") == ["3e-4", None, "Linear"]
    assert [len(each) for each in grid_values("key", "[[a, b], [c]]")] == [2, 1]


def test_trials_share_no_folder_and_no_port():
    values = [{"learning_rate": rate, "hidden_units": 8} for rate in ("1e-3", "0.001", "1e-4")]
    fixed = {"env_settings__base_port": 6000, "env_settings__num_envs": 2, "env_settings__seed": 7}

    trials = (made := plan(*values, **fixed)).trials(2, made.seed_step)

    assert [trial.location for trial in trials] == [
        Path(f"results/sweep/learning_rate={rate},hidden_units=8/seed-{seed}")
        for seed in (7, 9)  # each has the game seeds of two engines
        for rate in ("1e-3", "1e-4")
    ]
    assert [trial.settings.fixed_port for trial in trials] == [6000, 6002, 6004, 6006]
    last = trials[-1].settings
    assert last.env_settings.seed == 9
    assert last.behavior("any").hyperparameters.learning_rate == 1e-4
    assert last.behavior("any").network_settings.hidden_units == 8


def test_a_value_cannot_lead_out_of_the_sweeps_folder():
    values = [{"env_settings.env_args": [word]} for word in ("../../a", "../../A")]
    places = [trial.location for trial in plan(*values).trials(1, 1)]
    assert {place.parent.parent for place in places} == {Path("results/sweep")}
    assert len({str(place).lower() for place in places}) == 2


def test_a_sweep_of_format_1_keeps_its_consecutive_seeds():
    folder = RunFolder(Path("results/sweep"))
    made = plan({}, env_settings__num_envs=4, checkpoint_settings__auto_resume=True)
    record, trials = open_sweep(folder, made, 2)
    assert [trial.name for trial in trials] == ["config/seed-0", "config/seed-4"]
    old = record.model_copy(update={"format_version": 1, "trials": []})
    (folder.path / "sweep.json").write_text(old.model_dump_json(exclude={"seed_step"}))
    assert [trial.name for trial in open_sweep(folder, made, 2)[1]] == [
        "config/seed-0",
        "config/seed-1",
    ]


def test_a_sweep_is_resumed_or_replaced_only_when_asked():
    folder = RunFolder(Path("results/sweep"))

    def start(mode, **settings):
        made = plan({"beta": 0.1}, **settings, **{f"checkpoint_settings__{m}": True for m in mode})
        return open_sweep(folder, made, 1)[0]

    with pytest.raises(UsageError, match="no sweep to resume"):
        start(["resume"])
    record = start([])
    record.stopped_early.append("beta=0.1")
    record.save(folder.path)
    trial = RunFolder(write_run(folder.path / "beta=0.1" / "seed-0", {100: 1}))
    with pytest.raises(UsageError, match="already holds a sweep"):
        start([])
    with pytest.raises(UsageError, match="time_horizon: 128 -> 5"):
        start(["resume"], default_settings__time_horizon=5)
    assert start(["resume"], default_settings__max_steps=10**6).stopped_early == ["beta=0.1"]
    assert trial.holds_a_run()


def test_a_sweep_that_is_replaced_stays_until_a_new_trial_has_a_checkpoint():
    def save(trial):
        run = RunFolder(folder.path / trial)
        CheckpointStore(run).save(
            Checkpoint({"a": BehaviorCheckpoint(1, b"state")}), ["a"], RunSettings()
        )
        return run

    folder = RunFolder(Path("results/sweep"))
    old, _ = open_sweep(folder, plan({"beta": 0.1}), 1)
    old_trial, best = save(old.trials[0]), folder.path / "best.yaml"
    best.touch()
    forced = plan({"beta": 0.2}, checkpoint_settings__force=True)

    assert not conclude_replacement(open_sweep(folder, forced, 1)[0], folder.path)
    assert json.loads((folder.path / "sweep.json").read_bytes())["trials"] == old.trials
    assert best.exists()
    assert CheckpointStore(old_trial).load().steps == {"a": 1}

    new, _ = open_sweep(folder, forced, 1)
    new_trial = save(new.trials[0])
    assert conclude_replacement(new, folder.path)
    assert not best.exists()
    assert not old_trial.holds_a_run()
    assert CheckpointStore(new_trial).load().steps == {"a": 1}


def test_stop_ends_a_sweep_and_exits_0(capsys):
    folder, made = RunFolder(Path("results/sweep")), plan({"beta": 0.1})
    with ThreadPoolExecutor() as pool:
        with folder.locked():
            open_sweep(folder, made, 1)
            stop = pool.submit(main, ["stop", "sweep"])
            while not (folder.stop_request.exists() or stop.done()):
                time.sleep(0.01)
        assert stop.result() == 0
    assert main(["stop", "sweep"]) == 0
    assert "not running" in capsys.readouterr().out
    assert main(["status", "sweep"]) == 2
    assert "is a sweep" in capsys.readouterr().err


def test_python_may_give_a_dict_arrays_and_pairs(monkeypatch):
    planned = {}
    monkeypatch.setattr(Sweep, "run", lambda job: planned.update(job._plan.combinations) or [])
    monkeypatch.setattr(Sweep, "announce", lambda job, rankings: None)
    config = {"behaviors": {"Pole": {"time_horizon": np.int64(7)}}}
    game = {"env_settings.env_path": "CartPole-v1"}
    grid = {"num_epoch": np.arange(1, 3), "num_layers": range(1, 2)}
    sweep(config, grid=grid, ranges={"hidden_units": (8, 9)}, samples=1, settings=game)
    assert [name[:-1] for name in planned] == [
        f"num_epoch={epochs},num_layers=1,hidden_units=" for epochs in (1, 2)
    ]
    assert {each.behavior("Pole").time_horizon for each in planned.values()} == {7}
    with pytest.raises(UsageError, match="no list of values"):
        sweep(config, grid={"beta": 0.1}, settings=game)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--grid learning_rat=1", "Did you mean 'learning_rate'?"),
        ("--grid learning_rate=0.1,fast", "learning_rate"),
        ("--grid beta=0,001", "0,001 is not one number"),
        ("--grid max_steps=500,1,000,000", "1,000,000 is not one number"),
        ("--grid beta", "write KEY=VALUES"),
        ("--grid beta=1 --grid beta=2", "each key once"),
        ("--grid beta=1 --grid hyperparameters.beta=2", "the same key"),
        ("--grid beta=1 --range beta=1:2", "both a grid and a range"),
        ("--grid seed=1,2", "use --seeds"),
        ("--range beta=0:1:log", "above zero"),
        ("--range beta=2:1", "the lower number first"),
        ("--range beta=0.1:1 --samples 1e9", "at most 2,000"),
        ("--seeds 0", "from 1 up"),
        ("--grid max_steps=10,20 --early-stopping", "equal budgets"),
        ("--base-port 65535", "Lower --base-port"),
        ("--out rows.xls", "shows no format"),
        ("--address http://127.0.0.1:1", "ray job submit"),
        ("--set env_settings.env_path=null", "cannot share the Editor"),
    ],
)
def test_bad_usage_is_refused_before_anything_starts(flags, message, capsys):
    assert main(["sweep", "--env=CartPole-v1", *flags.split()]) == 2
    assert message in capsys.readouterr().err
    assert not Path("results").exists()
