"""Reward signals. A new one is a RewardSignal in a file of its own, and a line here."""

SIGNALS = {
    "extrinsic": "playfleet.learning.signals.extrinsic:Extrinsic",
    "curiosity": "playfleet.learning.signals.curiosity:Curiosity",
    "rnd": "playfleet.learning.signals.rnd:RND",
    "gail": "playfleet.learning.signals.gail:GAIL",
}
