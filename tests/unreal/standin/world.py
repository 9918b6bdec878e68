"""The game. Each of 4 steps pays up to 1: half for aiming at a target, half for recalling a cue.

The cue shows in the first step only, so a policy without memory earns at most 3.25. A third
answer is forbidden by a modifier, in the versions that have them.
"""

import numpy as np

from .networks import four_networks

LENGTH = 4
ACTIONS = {
    "Type": "And",
    "VectorSize": 5,
    "DistributionSize": 7,
    "EncodedSize": 7,
    "Elements": {  # not in the vector's order, which `Index` gives
        "Answer": {"Type": "DiscreteExclusive", "Num": 3, "VectorSize": 3, "Index": 1},
        "Aim": {"Type": "Continuous", "Num": 2, "VectorSize": 2, "Index": 0},
    },
}
MODIFIERS = [1, 0, 0, 0, 0, 0, 1, 0, 0, 1]


class World:
    def __init__(self, options, seed):
        self.options, self.rng = options, np.random.default_rng(seed)
        self.networks = four_networks([4, 3], options.hidden, options.memory)
        self.modifiers = [] if options.version == "5.5" else MODIFIERS

    def config(self):
        options, oldest = self.options, self.options.version == "5.5"
        widths = {"Observations": 6, "Actions": 5, "MemoryStates": options.memory, "Rewards": 1}
        widths |= {} if oldest else {"ActionModifiers": len(MODIFIERS)}
        buffer = {"Id": 0, "MaxEpisodeNum": options.episodes, "MaxStepNum": options.batch}
        for flag in ("HasCompletions", "HasFinalObservations", "HasFinalMemoryStates"):
            buffer[flag] = not options.imitation
        buffer |= {name: [{"Id": 0, "VectorDimensionNum": n}] for name, n in widths.items()}
        data = {
            "Networks": [
                {"Id": i, "MaxByteNum": len(n.save())} for i, n in enumerate(self.networks)
            ],
            "ReplayBuffers": [buffer],
            "Schemas": {"Actions": [{"Id": 0, "Name": "Default", "Schema": ACTIONS}]},
        }
        ppo = {
            "IterationNum": 30,
            "IterationsPerGather": options.iterations,
            "LearningRatePolicy": float(np.float32(options.learning_rate)),
            "LearningRateCritic": float(np.float32(max(options.learning_rate, 1e-3))),
            "PolicyBatchSize": 1024,
            "PolicyWindow": LENGTH,
            "DiscountFactor": float(np.float32(0.5)),
        }
        method = "BehaviorCloning" if options.imitation else "PPO"
        return data, {"TrainerMethod": method, "PPOSettings": ppo}

    def batch(self, on_round):
        """The ten arrays, in a socket's order. The episode that overflows is cut."""
        options, rounds = self.options, []
        episodes = min(options.episodes, -(-options.batch // LENGTH))
        while len(rounds) * options.agents < episodes:
            rounds.append(self._round(options.agents))
            on_round(options.agents * LENGTH)
        *rows, finals, memories = (np.concatenate(c)[:episodes] for c in zip(*rounds, strict=True))
        steps = min(options.batch, episodes * LENGTH)
        rows = [r.reshape(episodes * LENGTH, r.shape[2])[:steps].astype("<f4") for r in rows]
        starts = np.arange(episodes, dtype="<i4") * LENGTH
        lengths = np.minimum(LENGTH, steps - starts).astype("<i4")
        modes = np.where(lengths == LENGTH, 2, 1).astype("u1")
        return [starts, lengths, modes, finals.astype("<f4"), memories.astype("<f4"), *rows]

    def _round(self, agents):
        """One episode of every agent."""
        policy, _, encoder, decoder = (network.root for network in self.networks)
        cue, memory = self.rng.integers(2, size=agents), np.zeros((agents, self.options.memory))
        modifiers, rows = np.tile(self.modifiers, (agents, 1)), []
        for age in range(LENGTH):
            seen = np.zeros((agents, 6), np.float32)
            seen[:, :2], seen[:, 2] = self.rng.uniform(-1, 1, (agents, 2)), age / LENGTH
            seen[np.arange(agents), 3 + cue] = age == 0
            output = policy(np.hstack([encoder(seen), memory]).astype(np.float32))
            mean, log_std, logits = np.split(decoder(output[:, :7]), [2, 4], 1)
            aim = mean + np.exp(np.minimum(log_std, 10)) * self.rng.standard_normal(mean.shape)
            lots = logits + self.rng.gumbel(size=logits.shape)
            answer = lots[:, : 2 if self.modifiers else 3].argmax(1)
            reward = 0.5 * (answer == cue) + 0.5 * np.exp(-((aim - seen[:, :2]) ** 2).sum(1))
            action = np.hstack([aim, np.eye(3)[answer]])
            rows.append((seen, action, modifiers, memory, reward[:, None]))
            memory = output[:, 7:]
        columns = [np.stack(column, 1) for column in zip(*rows, strict=True)]
        return *columns, np.zeros((agents, 6)), memory
