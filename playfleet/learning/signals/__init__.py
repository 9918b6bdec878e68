"""Reward signals, by their keys under `reward_signals`. docs/learning.md says how to add one."""

SIGNALS = {
    "extrinsic": "playfleet.learning.signals.extrinsic:Extrinsic",
    "curiosity": "playfleet.learning.signals.curiosity:Curiosity",
    "rnd": "playfleet.learning.signals.rnd:RND",
    "gail": "playfleet.learning.signals.gail:GAIL",
}
