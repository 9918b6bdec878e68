"""Fragments written out by hand."""

import numpy as np

from playfleet.core.fragment import End, Fragment


def fragment(*pieces, **columns):
    """Each piece is (stream, first age, steps, end). An observation is 100 * stream + age."""
    streams = np.concatenate([np.full(steps, stream) for stream, _, steps, _ in pieces])
    ages = np.concatenate([age + np.arange(steps) for _, age, steps, _ in pieces])
    ends = np.concatenate([[End.NONE] * (steps - 1) + [end] for _, _, steps, end in pieces])
    count, seen = len(ages), (100 * streams + ages).astype(np.float32)[:, None]
    zeros = np.zeros(count, np.int64)
    defaults = {
        "observations": [seen],
        "bootstrap_observations": [seen[ends != End.NONE] + 1],
        "continuous": np.zeros((count, 1), np.float32),
        "discrete": np.zeros((count, 0), np.int64),
        "log_probs": np.zeros((count, 1), np.float32),
        "action_mask": np.ones((count, 0), bool),
        "bootstrap_action_mask": np.ones((len(pieces), 0), bool),
        "memory": np.zeros((count, 0), np.float32),
        "rewards": np.ones(count, np.float32),
        "group_rewards": np.zeros(count, np.float32),
        "ends": ends.astype(np.uint8),
        "streams": streams,
        "timesteps": ages,
        "exchanges": ages,
        "teams": zeros,
        "groups": zeros,
        "versions": zeros,
    }
    given = {name: np.array(values, defaults[name].dtype) for name, values in columns.items()}
    return Fragment(**defaults | given)
