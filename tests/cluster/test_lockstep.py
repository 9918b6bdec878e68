"""A reproducible run's decisions under every timing, and the other pure parts around a run."""

from random import Random
from unittest.mock import MagicMock

import pytest

from playfleet.core.learning import BehaviorInfo, UpdateResult
from playfleet.core.lease import FragmentInfo
from playfleet.core.specs import ActionSpec, BehaviorSpec
from playfleet.engines.builds.fingerprint import build_hash
from playfleet.runs.checkpoints.initial import InitialStates
from playfleet.runs.checkpoints.state import Best, Checkpoint
from playfleet.runs.summary import Summary
from playfleet.settings.schema import CheckpointSettings, RunSettings
from playfleet_cluster.cli import main
from playfleet_cluster.reporting.advice import advise
from playfleet_cluster.reporting.run_logger import RunLogger
from playfleet_cluster.termination import RunResult, resume_advice
from playfleet_cluster.training import limits
from playfleet_cluster.training.lockstep import LockstepState
from playfleet_cluster.training.preflight import RunPlan
from playfleet_cluster.training.state import PendingRollout, TrainingState
from playfleet_cluster.workers.scheduler import Throughput, plan_round

CRITERIA = {"behavior": "a", "measure": "progress", "threshold": 0.5}
LESSONS = [{"name": "x", "value": 1, "completion_criteria": CRITERIA}, {"name": "y", "value": 2}]
COURSE = {"environment_parameters": {"size": {"curriculum": LESSONS}}}


def settings(behaviors=("a",), top=None, **fleet):
    blocks = {name: {"max_steps": 1000} for name in behaviors}
    return RunSettings.model_validate({"behaviors": blocks, "fleet_settings": fleet, **(top or {})})


def begin(kind, settings):
    logger = RunLogger(MagicMock(), MagicMock(), Summary())
    return kind(
        RunPlan(settings, MagicMock(), {}, False, Checkpoint(), InitialStates({}, {})), logger
    )


def spec(name):
    return BehaviorSpec(name, (), ActionSpec(1))


def history(kind, seed, max_lag=1):
    """Three workers and a learner take turns at random. `b` appears late, in one game."""
    run, rng = begin(kind, settings("ab", COURSE, max_lag=max_lag)), Random(seed)
    paces, queues, played, learned = (
        [Throughput() for _ in range(3)],
        [[], [], []],
        [[], [], []],
        [],
    )

    def work(engine):
        lease, pace = queues[engine].pop(0), paces[engine]
        played[engine].append((dict(lease.quotas), dict(lease.weights), lease.env_config))
        pace.leases -= 1
        steps = {name: quota - (quota > 5) * engine for name, quota in lease.quotas.items()}
        deliveries = {name: FragmentInfo(count, [], 1) for name, count in steps.items()}
        run.deliver(PendingRollout(lease, engine, deliveries, {}, (engine, len(played[engine]))))
        for name in {"a", *"b" * (engine == 1 and len(played[1]) > 2)} - pace.behaviors:
            run.register_behavior(spec(name), 0, engine)
            pace.register_behavior(spec(name))

    def teach():
        if new := [name for name, behavior in run.behaviors.items() if behavior.weights is None]:
            run.on_behavior_added(new[0], BehaviorInfo(0, update_size=100, steps_per_agent=0), 0)
        elif name := run.update_due(partial=False):
            behavior = run.behaviors[name]
            learned.append((name, [rollout.fragments for rollout in behavior.buffered]))
            run.on_updated(
                name, UpdateResult(run.ledger.accounts[name].accepted, {}), behavior.weights + 1
            )
        elif run.pending:
            run.accept(next(iter(run.pending)))

    for _ in range(20_000):
        if run.finished:
            assert [account.learned for account in run.ledger.accounts.values()] == [1000, 1000]
            return played, learned
        ready = [engine for engine in range(3) if run.can_play(paces[engine])]
        for position, quotas in run.plan([paces[e] for e in ready], everyone=len(ready) == 3):
            pace = paces[ready[position]]
            queues[ready[position]].append(run.lease(pace.behaviors, quotas))
            pace.leases += 1
        turn = rng.choice([None, *(engine for engine in range(3) if queues[engine])])
        teach() if turn is None else work(turn)
    raise AssertionError("The run is stuck.")


@pytest.mark.parametrize("max_lag", [0, 1])
def test_leases_and_updates_are_the_same_under_any_timing(max_lag):
    first = history(LockstepState, 0, max_lag)
    assert all(history(LockstepState, seed, max_lag) == first for seed in range(1, 20))
    assert first[1][0][1][:4] == [(0, 2), (1, 2), (2, 2), (0, 3)]  # by round, then by worker
    assert history(TrainingState, 0, max_lag) != history(TrainingState, 1, max_lag)


@pytest.mark.parametrize(
    ("behaviors", "room", "leases"),
    [
        (["a", "a", "a"], {"a": 200}, [(0, {"a": 34}), (1, {"a": 33}), (2, {"a": 33})]),
        (["a", "a", "a"], {"a": 2}, [(0, {"a": 1}), (1, {"a": 1})]),
        (["ab", "a", "c"], {"a": 9, "b": 0}, [(1, {"a": 4}), (2, {})]),
        (["a", "c"], {"a": 0}, []),
        (["", ""], {}, [(0, {}), (1, {})]),
    ],
)
def test_a_round_is_shared_equally(behaviors, room, leases):
    paces = [Throughput(set(names), rates={"a": 10.0**i}) for i, names in enumerate(behaviors)]
    assert plan_round(paces, room, dict.fromkeys(room, 100)) == leases


def test_an_end_drops_the_open_round():
    run = begin(LockstepState, settings())
    TrainingState.register_behavior(run, spec("a"), 0, 0)
    run.on_behavior_added("a", BehaviorInfo(0, 100, 0), "weights")
    early, late = (
        PendingRollout(run.lease({"a"}, {"a": 5}), e, {"a": FragmentInfo(5, [], 1)}, {}, None)
        for e in (0, 1)
    )
    run.deliver(early)
    run.end(RunResult.by_signal("SIGINT"))
    run.deliver(late)
    assert run.ledger.settled


@pytest.mark.parametrize(
    ("fleet", "reached"),
    [
        ({}, False),
        ({"target_return": -1}, True),
        ({"target_return": 0}, False),
        ({"target_return": 5, "target_returns": {"b": -1}}, True),
        ({"target_returns": {"a": 5}}, True),
        ({"target_returns": {"a": 5, "late": 0}}, False),
    ],
)
def test_every_behavior_with_a_target_must_reach_it(fleet, reached):
    bests = {"a": Best(1, b"", 5.0), "b": Best(1, b"", -1.0)}
    assert bool(limits.at_target(settings("ab", **fleet), bests)) == reached


@pytest.mark.parametrize("limit", [5400, "5400", "5.4e3", "90m", "1.5 H", "0.0625d"])
def test_a_time_limit_as_people_write_it(limit):
    limited = settings(time_limit=limit)
    assert limits.out_of_time(limited, 5399) is None
    assert limits.out_of_time(limited, 5400).exit_code == 0


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("--reproducible --time-limit=1h", "cannot be combined with time_limit"),
        ("--reproducible --set=fleet_settings.recycle_after_steps=9", "with recycle_after_steps"),
        ("--reproducible --engine=unreal", "takes no seed"),
        ("--set=behaviors.a.self_play={} --target-return=0.9", "its score is its ELO"),
        ("--time-limit=soon", "like 90m"),
        ("--set=fleet_settings.target_returns.b=1", "target_returns names 'b'"),
    ],
)
def test_what_cannot_be_kept_is_refused(tmp_path, capsys, flags, words):
    (tmp_path / "c.yaml").write_text("behaviors: {a: {max_steps: 5}}")
    line = ["train", str(tmp_path / "c.yaml"), f"--results-dir={tmp_path}", *flags.split()]
    assert main(line) == 2
    assert words in capsys.readouterr().err


@pytest.mark.parametrize(
    ("shares", "engines", "fleet", "words"),
    [
        ((0.8, 0.15, 0.05, 0.2, 0), 2, {}, "The game is the bottleneck. Raise --num-envs from 2"),
        ((0.8, 0.15, 0.05, 0.2, 0), 8, {}, "The game is the bottleneck. Add --no-graphics"),
        ((0.1, 0.7, 0.2, 0.2, 0), 8, {}, "Acting is the bottleneck. Lower hidden_units"),
        ((0.2, 0.1, 0.7, 0.95, 0.05), 2, {}, "The learner is the bottleneck. Raise batch_size"),
        ((0.89, 0.03, 0.08, 0.97, 0), 2, {}, "Neither the game nor the learner alone is"),
        ((0.3, 0.1, 0.6, 0.6, 0), 2, {"max_lag": 0}, "The learner is the bottleneck. Set max_lag"),
        (
            (0.2, 0.1, 0.7, 0.95, 0.7),
            9,
            {"address": "auto"},
            "The network is the bottleneck. Raise",
        ),
        ((0.2, 0.1, 0.7, 0.1, 0), 9, {}, "The network is the bottleneck. Ray's messages"),
        ((0.2, 0.1, 0.7, 0.1, 0), 9, {"reproducible": True}, "The game is the bottleneck. Each"),
    ],
)
def test_advice_names_the_limit_and_a_setting(shares, engines, fleet, words):
    parts = "game", "acting", "waiting", "learning", "receiving"
    summary = Summary(time_shares=dict(zip(parts, shares, strict=True)))
    top = {"env_settings": {"env_path": "game", "num_envs": engines}}
    assert advise(summary, settings(top=top, **fleet), cores=8).startswith(words)


@pytest.mark.parametrize(
    ("behavior", "learning", "words"),
    [
        ({}, 0.1, "so SAC (configs/sac.yaml) or num_epoch: auto may need fewer steps."),
        ({"trainer_type": "poca"}, 0.1, "so num_epoch: auto may need fewer steps."),
        ({"trainer_type": "sac"}, 0.1, "so steps_per_update: auto may need fewer steps."),
        ({"trainer_type": "sac", "hyperparameters": {"steps_per_update": "auto"}}, 0.1, "cores."),
        ({}, 0.6, "cores."),
    ],
)
def test_advice_says_when_an_idle_learner_could_save_steps(behavior, learning, words):
    summary = Summary(time_shares={"game": 0.9, "acting": 0.1, "waiting": 0, "learning": learning})
    config = {"default_settings": behavior, "env_settings": {"env_path": "game"}}
    assert advise(summary, RunSettings.model_validate(config), cores=8).endswith(words)


def test_a_builds_hash_follows_its_content_alone(tmp_path):
    def build(name, level, log):
        (tmp_path / name / "game_Data").mkdir(parents=True)
        for file, text in {"game": "x", "game_Data/level": level, "game_Data/a.log": log}.items():
            (tmp_path / name / file).write_text(text)
        return build_hash(tmp_path / name / "game")

    assert build("one", "1", "a") == build("copy", "1", "b") != build("edited", "2", "a")


def test_the_way_to_go_on_is_never_a_line_that_would_be_refused():
    assert resume_advice(CheckpointSettings()).endswith("with --resume")
    assert resume_advice(CheckpointSettings(force=True)).endswith("in place of --force")
    assert "with --resume" not in resume_advice(CheckpointSettings(auto_resume=True))
