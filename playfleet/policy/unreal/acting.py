"""Chooses actions from a game's four networks as the engine does, without torch."""

import json

import numpy as np

from playfleet.core.arrays import Bools, Floats, Observations
from playfleet.core.engine import Actions
from playfleet.core.policy import Weights
from playfleet.policy.acting import Decisions
from playfleet.policy.unreal import snapshot
from playfleet.policy.unreal.actions import ActionHead, Heads
from playfleet.policy.unreal.numpy_layers import NumpyNode

_MAX_LOG_STD = 10.0


class UnrealInference:
    """Runs the encoder, the policy and the decoder, and gives the whole action vector."""

    def __init__(self, weights: Weights, rng: np.random.Generator) -> None:
        self.notices: list[str] = []
        self._policy, _, self._encoder, self._decoder = (
            NumpyNode(snapshot.parse(each).root, each) for each in snapshot.split(weights.graph)
        )
        self._heads = Heads.of(json.loads(weights.spec.layout))
        self._rng, self._noise = rng, float(not weights.deterministic)

    def act(self, observations: Observations, allowed: Bools | None, memory: Floats) -> Decisions:
        """Choose an action for each agent. Masks come as the second observation's modifiers."""
        (seen, modifiers), heads = observations, self._heads
        modifiers = np.pad(modifiers, [(0, 0), (0, heads.widths.modifier - modifiers.shape[1])])
        output = self._policy(np.hstack([self._encoder(seen), memory]))
        encoded, memory = np.split(output, [output.shape[1] - memory.shape[1]], 1)
        parameters = self._decoder(encoded)
        actions = np.zeros((len(seen), heads.widths.action), np.float32)
        draws = [
            *((head, self._normal) for head in heads.normal),
            *((head, self._switch) for head in heads.switches),
            *((head, self._choice) for head in heads.choices),
        ]
        # An Or is decided before its children, which act only if it has chosen them.
        for head, draw in sorted(draws, key=lambda each: len(each[0].needs)):
            reached = (actions[:, list(head.needs)] > 0.5).all(1)
            columns = slice(head.actions.start, head.actions.stop)
            actions[reached, columns] = draw(head, parameters, modifiers)[reached]
        none = np.zeros((len(seen), 0), np.int64)
        return Decisions(actions, none, actions[:, :0], memory, Actions(actions, none))

    def _normal(self, head: ActionHead, parameters: Floats, modifiers: Floats) -> Floats:
        mean = parameters[:, head.parameters]
        deviation = np.exp(np.minimum(parameters[:, [head.log_std]], _MAX_LOG_STD))
        sample = mean + self._noise * deviation * self._rng.standard_normal(mean.shape)
        forced = head.masks.start + head.log_std - head.parameters.start  # past all of the flags
        return np.where(modifiers[:, head.masks] > 0.5, modifiers[:, [forced]], sample)

    def _switch(self, head: ActionHead, parameters: Floats, modifiers: Floats) -> Floats:
        logits = parameters[:, head.parameters]
        on = logits + self._noise * self._rng.logistic(size=logits.shape) > 0
        return np.array(on & (modifiers[:, head.masks] < 0.5), np.float32)

    def _choice(self, head: ActionHead, parameters: Floats, modifiers: Floats) -> Floats:
        logits = parameters[:, head.parameters]
        lots = logits + self._noise * self._rng.gumbel(size=logits.shape)
        best = np.where(modifiers[:, head.masks] > 0.5, -np.inf, lots).argmax(1)
        return np.array(np.eye(len(head.actions))[best], np.float32)
