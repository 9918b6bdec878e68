"""A run's history of policies: how it is thinned, stored and named."""

from itertools import pairwise

import numpy as np
import pytest

from playfleet.core.errors import UsageError
from playfleet.core.specs import ActionSpec, BehaviorSpec
from playfleet.inference import policies
from playfleet.rollout.model_file import open_policy
from playfleet.runs.checkpoints.initial import read_checkpoint
from playfleet.runs.checkpoints.state import BehaviorCheckpoint, Checkpoint
from playfleet.runs.checkpoints.store import CheckpointStore
from playfleet.runs.folder import RunFolder
from playfleet.runs.references import Reference
from playfleet.settings.loading import dump
from playfleet.settings.schema import RunSettings
from playfleet_cluster.training.history import PolicyHistory, thin
from tests.runs.states import state

SETTINGS = RunSettings.model_validate({"default_settings": {"keep_checkpoints": 1}})


def train(folder, sizes, updates, size=6):
    """Each behavior learns `sizes[name]` steps an update. Every tenth is saved and resumed."""
    folder.mkdir(parents=True)
    (folder / "configuration.yaml").write_text(dump(SETTINGS), encoding="utf-8")
    for start in range(0, updates, 10):
        store, behaviors = CheckpointStore(RunFolder(folder)), {}
        before = store.load()
        for name, steps in sizes.items():
            history = PolicyHistory(before.behaviors[name].history if before else (), size)
            for update in range(start, start + 10):
                history.add(update * steps, (update + 1) * steps)
            history.fill_in({p.steps: state((name, p.steps)) for p in history.unfetched})
            last = (start + 10) * steps
            behaviors[name] = BehaviorCheckpoint(
                last, state((name, last)), history=history.policies
            )
        store.save(Checkpoint(behaviors), sizes, SETTINGS)


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_thinning_keeps_the_ends_and_leaves_no_wide_gap():
    assert thin([1, 4, 5, 9, 16], 4) == [1, 4, 9, 16]
    kept = []
    for step in range(1, 10_001):
        kept = thin([*kept, step], 24)
    assert (len(kept), kept[0], kept[-1]) == (24, 1, 10_000)
    assert max(b**0.5 - a**0.5 for a, b in pairwise(kept)) < 2 * 99 / 23


def test_the_history_outlasts_rotation_and_is_bounded(tmp_path):
    train(run := tmp_path / "results" / "run", {"A": 100}, updates=200)
    names = policies.expand("run@all", "results")
    assert (len(names), names[0], names[-1]) == (6, "run@100", "run@20000")
    assert len(list(run.glob("checkpoints/*.history"))) == 5
    for name in names:
        stored = read_checkpoint(Reference.in_results(name, "results"), "A").state
        assert stored == state(("A", int(name.partition("@")[2])))
    with pytest.raises(UsageError, match=r"no policy of step 7. Name one of: 100, .*, 20000\."):
        policies.resolve("run@7")
    with pytest.raises(UsageError, match="one policy is needed"):
        policies.resolve("run@all")


def test_another_behavior_plays_the_policy_that_was_as_far_through_its_training(tmp_path):
    train(run := tmp_path / "results" / "run", {"A": 100, "B": 7}, updates=10, size=24)
    assert read_checkpoint(Reference.at(run.with_name("run@300")), "B").state == state(("B", 21))
    assert policies.expand("run/B@all", "results")[:2] == ["run/B@7", "run/B@14"]
    with pytest.raises(UsageError, match="Name one of: 7, 14"):
        read_checkpoint(Reference.at(run / "B@300"))


def test_a_lost_learner_takes_only_the_unfetched_policies_with_it():
    history = PolicyHistory((), 5)
    history.add(10, 20)
    history.fill_in({10: b"ten"})
    history.add(20, 30)
    history.on_learner_lost()
    assert [(past.steps, past.state) for past in history.policies] == [(10, b"ten")]


def test_random_is_uniform_over_what_the_masks_allow():
    game = BehaviorSpec("Any", (), ActionSpec(1, (3, 2)))
    weights = policies.resolve("random").weights(game, deterministic=True)
    allowed = np.tile([True, False, True, False, True], (3000, 1))
    chosen = open_policy(weights, np.random.default_rng(0)).act([], allowed, np.empty((3000, 0)))
    assert np.bincount(chosen.discrete[:, 0]) / 3000 == pytest.approx([0.5, 0, 0.5], abs=0.03)
    assert chosen.discrete[:, 1].all()
    assert np.quantile(chosen.continuous, [0, 0.25, 1]) == pytest.approx([-1, -0.5, 1], abs=0.05)
