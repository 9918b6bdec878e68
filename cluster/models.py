"""The model files that a game loads."""

from playfleet import __version__
from playfleet.core.policy import Probe, Weights
from playfleet.engines import SelfActing, engine_kind
from playfleet.settings.schema import RunSettings


def make_model(
    settings: RunSettings | None,
    weights: Weights,
    probe: Probe,
    steps: int | None,
    score: float | None,
) -> dict[str, bytes]:
    """By how each file's name ends. `settings` is None for a checkpoint outside any run."""
    own = weights.spec.own
    kind = engine_kind(own.engine if own else (settings or RunSettings()).fleet_settings.engine)
    if isinstance(kind, SelfActing):
        return kind.model_files(weights)
    facts = {
        "run_id": settings and settings.checkpoint_settings.run_id,
        "behavior": weights.spec.name,
        "step": steps,
        "mean_return": score,
        "playfleet": __version__,
    }
    metadata = {key: str(value) for key, value in facts.items() if value is not None}
    return {".onnx": kind.export_model(weights, probe, metadata)}
