"""Images that stay in their fragments, against the plain twin that copies them."""

import numpy as np
import pytest
import torch

from playfleet.core.fragment import End
from playfleet.core.specs import BehaviorSpec
from playfleet.learning.data import steps as steps_module
from playfleet.learning.data.joined_rows import JoinedRows
from playfleet.learning.data.steps import StepTable, stitch
from tests.learning.harness import Game, Player, algorithm_of, start
from tests.policy import kinds

SPEC = BehaviorSpec("Game", (kinds.CAMERA, kinds.VECTOR), kinds.HYBRID)
CPU = torch.device("cpu")


class Noise(Game):
    spec = SPEC

    def observe(self):
        return kinds.observations(SPEC, self.agents, self.rng.integers(1000))

    def step(self, actions):
        ends = np.where(self.rng.random(self.agents) < 0.2, End.TERMINATED, End.NONE)
        return self.rng.random(self.agents), ends


def test_joined_rows_read_as_their_concatenation():
    parts = [np.array([[1, 9], [2, 8]]), np.array([[3, 0]]), np.array([[4, 6], [0, 5]])]
    rows = JoinedRows(parts, np.array([4, 2, 0, 3, 1])).followed_by(np.array([[7, 7]]))
    assert rows[np.array([5, 0, 1, 1, 4])].tolist() == [[7, 7], [0, 5], [3, 0], [3, 0], [2, 8]]
    assert (rows.min(0).tolist(), rows.max(0).tolist(), rows.shape) == ([0, 0], [7, 9], (6, 2))
    assert parts[0].tolist() == [[1, 9], [2, 8]]


def test_a_table_holds_no_copy_of_shared_images_and_another_device_gets_them_in_order(monkeypatch):
    monkeypatch.setattr(steps_module, "_PART_BYTES", 2000)
    learner, player = start(SPEC)[0], Player(Noise(4))
    fragments = [player.play(learner.weights("Game"), 3) for _ in range(3)]
    plain, shared = (StepTable.from_fragment(stitch(fragments, s), 1, CPU) for s in (False, True))
    assert shared.observations[0].numel() == 0
    assert torch.equal(steps_module._copy_to(CPU, shared.shared_images[0]), plain.observations[0])


@pytest.mark.parametrize(
    ("trainer", "buffers", "network"), [("ppo", 1, {}), ("ppo", 2, kinds.MEMORY), ("poca", 1, {})]
)
def test_sharing_changes_no_weight(trainer, buffers, network, monkeypatch):
    def trained():
        learner, _ = start(
            SPEC,
            trainer_type=trainer,
            hyperparameters={"batch_size": 16, "buffers_per_update": buffers, "num_epoch": 1},
            network_settings={"hidden_units": 8, "normalize": True, **network},
            reward_signals={"extrinsic": {}, "curiosity": {}},
        )
        player = Player(Noise(4))
        for _ in range(2):
            for _ in range(2):
                learner.accept("Game", player.play(learner.weights("Game"), 4))
            assert learner.update("Game").rejected is None
        return algorithm_of(learner, SPEC).state_dict()

    shared = trained()
    monkeypatch.setattr(steps_module, "_IMAGE_BYTES", 2**40)
    torch.testing.assert_close(shared, trained(), rtol=0, atol=0)
