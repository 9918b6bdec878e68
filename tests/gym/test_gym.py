from dataclasses import replace
from pathlib import Path

import gymnasium
import numpy as np
import pytest
from gymnasium.wrappers import TransformReward

from playfleet.core.engine import Actions, Answer, EngineState, Sampler
from playfleet.core.errors import PlayfleetError, UsageError
from playfleet.core.incident import Kind
from playfleet.engines import engine_kind
from playfleet.engines.gym import agent_type, naming
from playfleet.policy.graph import open_session
from tests.engines.support import Player, incident_of, play, shadow_our_imports
from tests.learning.harness import start as start_learner

GAMES = Path(__file__).with_name("games.py")
GYM = engine_kind("gym")


def test_a_native_vector_environment_gives_whole_episodes_and_no_step_across_a_reset(start):
    with start("CartPole-v1", copies=3, behaviors={"Pole": {}}) as engine:
        reports = play(engine, 40).reports
    assert reports[0].spec.name == "Pole"
    first = gymnasium.make_vec("CartPole-v1", 3).reset(seed=15)[0]
    assert (reports[0].observations[0] == first).all()
    own = [(r, r.ids.index(1)) for r in reports if 1 in r.ids]
    ends = [index for index, (r, _) in enumerate(own) if not r.deciding]
    assert len(ends) >= 2
    for index in ends[:-1]:
        (last, row), (fresh, fresh_row) = own[index : index + 2]
        assert last.observations[0][row, 2] < -0.209 and last.rewards[row] == 1  # past 12 degrees
        assert not last.truncated[row]
        assert np.abs(fresh.observations[0][fresh_row]).max() <= 0.05


def test_nested_spaces_bounds_and_both_kinds_of_end(start):
    parameters = {"start": Sampler("uniform", (1.0, 2.0), 0)}
    with start(f"{GAMES}:Echo", "length=1", copies=2, parameters=parameters) as engine:
        player = play(engine, 3)
        player.next_answer = Answer([], {"start": 3.0}, reset=True)
        first, ended, again, cut, _, afresh = play(engine, 1, player).reports
    sensors = {sensor.name: index for index, sensor in enumerate(first.spec.sensors)}
    push, key, screen = (sensors[name] for name in ("push", "key", "screen"))
    assert first.spec.actions.continuous == 2 and first.spec.actions.branches == (3, 2, 2)
    assert first.observations[screen].shape == (2, 3, 20, 24)
    assert np.argwhere(first.observations[screen][0]).tolist() == [[0, 1, 2]]
    assert ended.observations[push].tolist() == [[7.5, 2.0]] * 2  # 0.5, stretched to the bounds
    assert first.observations[key][0].tolist() == [1, 0, 0]
    assert ended.observations[key][0].tolist() == [0, 0, 1]
    assert ended.truncated.tolist() == [False] * 2 and cut.truncated.tolist() == [True] * 2
    drawn = np.concatenate([each.observations[push][:, 0] for each in (first, again)])
    assert len(set(drawn)) == 4 and ((drawn >= 1) & (drawn <= 2)).all()
    assert (afresh.observations[push] == 3).all()

    learner, _ = start_learner(first.spec)
    snapshot = learner.snapshot(first.spec.name)
    session = open_session(GYM.export_model(snapshot.weights, snapshot.reference_outputs, {}))
    assert {each.name for each in session.get_inputs()} == {"push", "key", "screen"}


def test_pettingzoo_agents_are_sorted_into_behaviors_and_leave_one_by_one(start):
    with start(f"{GAMES}:Chase", copies=2) as engine:
        exchanges = play(engine, 3).exchanges
    told = [[(r.spec.name, r.ids, r.deciding) for r in each.reports] for each in exchanges]
    everyone = [("hunter", [0, 1, 3, 4], True), ("prey", [2, 5], True)]
    assert told[0] == everyone
    assert told[1] == [("hunter", [1, 4], False), ("hunter", [0, 3], True), everyone[1]]
    assert told[2] == [("hunter", [0, 3], False), ("prey", [2, 5], False), *everyone]
    assert exchanges[0].reports[1].allowed.tolist() == [[True, True, False]] * 2


@pytest.mark.parametrize(
    ("fault", "kind", "words", "evidence"),
    [
        ("segfault", Kind.ENGINE_CRASH, "SIGSEGV", b"games.py"),
        ("raise", Kind.ENGINE_CRASH, "ValueError: the pole has snapped", b"games.py"),
        ("hang", Kind.ENGINE_HANG, "sent nothing for 2 s", b"in step"),
    ],
)
def test_a_fault_inside_an_environment_is_an_incident(start, fault, kind, words, evidence):
    with start(f"{GAMES}:Faulty", f"fault={fault}", fleet_settings={"hang_timeout": 2}) as engine:
        incident = incident_of(engine, Player())
    assert incident.kind == kind and words in incident.message
    assert evidence in incident.evidence["output.txt"]


def test_an_exception_inside_the_worker_is_the_engines_incident(start):
    with start(f"{GAMES}:Faulty", "fault=raise", fleet_settings={"in_process": True}) as engine:
        incident = incident_of(engine, Player())
    assert incident.kind == Kind.ENGINE_CRASH
    assert incident.message == "Engine 0 raised ValueError: the pole has snapped"
    assert b"games.py" in incident.evidence["output.txt"]


@pytest.mark.parametrize(("seen", "kind"), [("None", Kind.ENGINE_START), ("[1]", Kind.BAD_MESSAGE)])
def test_a_failed_start_inside_the_worker_is_told_as_one(start, seen, kind):
    with start(f"{GAMES}:Misshapen", f"seen={seen}", fleet_settings={"in_process": True}) as engine:
        assert engine.status().state is EngineState.STARTING
        assert incident_of(engine).kind == kind


def test_an_environment_inside_the_worker_shares_no_array_with_it(start):
    with start(f"{GAMES}:Thrifty", fleet_settings={"in_process": True}) as engine:
        reports = play(engine, 3).reports
    assert [each.rewards[0] for each in reports] == [0, 1, 2]
    assert [each.allowed[0, 0] for each in reports] == [True, False, True]

    space = gymnasium.spaces.MultiDiscrete([2, 2])
    chosen = Actions(np.zeros((1, 0), np.float32), np.zeros((1, 2), np.int64))
    (given,) = agent_type.AgentType("Any", space, space).actions(chosen)
    assert not np.shares_memory(given, chosen.discrete)


def test_a_space_that_cannot_be_used_is_named_and_brings_no_restart(start):
    with (
        start(f"{GAMES}:wordy") as engine,
        pytest.raises(PlayfleetError, match="'mission' is a Text space"),
    ):
        play(engine, 1)


@pytest.mark.parametrize(
    ("reference", "words"),
    [
        ("CartPol-v1", "Did you mean: `CartPole`"),
        ("absent_module:make", "no module absent_module"),
        ("absent.py:make", "there is no file"),
        (str(GAMES), "Add its factory"),
    ],
)
def test_a_wrong_name_is_refused_before_anything_starts(reference, words):
    with pytest.raises(UsageError, match=words):
        GYM.find_build(reference)


def test_a_module_in_the_working_folder_is_found_as_a_file(monkeypatch):
    monkeypatch.chdir(GAMES.parent)
    assert str(GYM.find_build("games:Echo")) == f"{GAMES}:Echo"


def test_arguments_are_read_as_people_type_them():
    given = ["--size=8", "slippery=False", "rate=3e-4", "map=4x4", "goal=[1, 2]"]
    expected = {"size": 8, "slippery": False, "rate": 3e-4, "map": "4x4", "goal": [1, 2]}
    assert naming.keywords(given) == expected
    assert naming.keywords(["a=None", "b=.5", "c=true"]) == {"a": None, "b": 0.5, "c": True}


def test_an_id_is_what_make_makes_whatever_its_vector_entry_point_does(start, monkeypatch):
    cartpole = gymnasium.spec("CartPole-v1")
    other_game = lambda num_envs, **_: gymnasium.make_vec("Pendulum-v1", num_envs)  # noqa: E731
    halving = TransformReward(gymnasium.make("CartPole-v1"), lambda reward: reward / 2).spec
    variants = {
        "Other-v0": (replace(cartpole, vector_entry_point=other_game), 1),
        "Halved-v0": (replace(halving, vector_entry_point=cartpole.vector_entry_point), 0.5),
    }
    for name, (spec, reward) in variants.items():
        monkeypatch.setitem(gymnasium.registry, name, replace(spec, id=name))
        with start(name, copies=2) as engine:
            second = play(engine, 2).reports[1]
        assert second.spec.sensors[0].shape == (4,) and second.rewards.tolist() == [reward] * 2


@pytest.mark.parametrize(("limit", "cut"), [("3", True), ("-1", False)])
def test_keywords_go_to_make(start, limit, cut):
    with start("CartPole-v1", f"max_episode_steps={limit}", "disable_env_checker=true") as engine:
        ends = [r.truncated[0] for r in play(engine, 20).reports if not r.deciding]
    assert set(ends) == {cut}


def test_an_id_with_no_version_is_the_latest():
    assert str(GYM.find_build("CartPole")) == "CartPole"


def test_atari_is_as_gymnasium_makes_it(start):
    pytest.importorskip("ale_py")
    with start("ale_py:ALE/Pong-v5", "obs_type=ram") as engine:
        assert play(engine, 2).reports[0].spec.sensors[0].shape == (128,)
    with start("ale_py:ALE/Pong-v5") as engine:
        assert play(engine, 2).reports[0].spec.sensors[0].shape == (3, 210, 160)


@pytest.mark.parametrize("reward", [np.array([2.5]), np.array(2.5), np.float16(2.5), [2.5]])
def test_a_reward_is_any_one_number(engine_of, reward):
    engine = engine_of(lambda: TransformReward(gymnasium.make("CartPole-v1"), lambda _: reward))
    assert play(engine, 2).reports[1].rewards.tolist() == [2.5]


@pytest.mark.parametrize("reward", [np.zeros(2), None])
def test_any_other_reward_is_named(engine_of, reward):
    engine = engine_of(lambda: TransformReward(gymnasium.make("CartPole-v1"), lambda _: reward))
    assert f"sent the reward {reward!r}, which is not one number" in incident_of(engine).message


@pytest.mark.parametrize("in_process", [False, True])
@pytest.mark.parametrize("place", ["import", "make", "reset", "step", "close"])
def test_an_exception_gives_the_same_incident_in_either_process(start, tmp_path, place, in_process):
    source = f"""
import gymnasium

class Jammed(Exception):
    pass

def meet(place):
    if place == {place!r}:
        raise Jammed("in " + place)

class Game(gymnasium.Wrapper):
    def __init__(self):
        meet("make"), super().__init__(gymnasium.make("CartPole-v1"))

    def reset(self, **keywords):
        return meet("reset") or super().reset(**keywords)

    def step(self, action):
        return meet("step") or super().step(action)

    def close(self):
        meet("close")

meet("import")
"""
    (tmp_path / "game.py").write_text(source)
    with start(f"{tmp_path / 'game.py'}:Game", fleet_settings={"in_process": in_process}) as engine:
        incident = play(engine, 2) if place == "close" else incident_of(engine)
    if place == "close":
        incident = engine.closing_incident
    else:
        assert engine.closing_incident is None
    assert incident.kind == (Kind.ENGINE_CRASH if place in ("step", "close") else Kind.ENGINE_START)
    assert incident.message.endswith(f" raised Jammed: in {place}")
    assert incident.evidence["output.txt"].count(b"in meet") == 1


@pytest.mark.parametrize(
    "reference", ["CartPole-v1", "mine:make", "mine.py:make", "pack.envs:make"]
)
def test_the_users_files_are_imported_and_replace_no_other_module(
    start, tmp_path, monkeypatch, reference
):
    shadow_our_imports(tmp_path)
    (tmp_path / "pack").mkdir()
    (tmp_path / "neighbor.py").write_text("ID = 'CartPole-v1'")
    for name in ("mine.py", "pack/envs.py"):
        factory = "import gymnasium, neighbor, random\nmake = lambda: gymnasium.make(neighbor.ID)"
        (tmp_path / name).write_text(factory)
    monkeypatch.chdir(tmp_path)
    with start(reference, fleet_settings={"in_process": False}) as engine:
        assert play(engine, 3).reports[0].spec.sensors[0].shape == (4,)
