"""Reward signals. A new one is a RewardSignal in a file of its own, and a line here."""

SIGNALS = {
    "extrinsic": "playfleet.learning.signals.extrinsic:Extrinsic",
}
