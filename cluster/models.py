"""The model file that a game loads."""

from playfleet import __version__
from playfleet.core.policy import Probe, Weights
from playfleet.engines import engine_kind
from playfleet.settings.schema import RunSettings


def make_model(
    settings: RunSettings | None,
    weights: Weights,
    probe: Probe,
    steps: int | None,
    score: float | None,
) -> bytes:
    """It carries where it came from. `settings` is None for a checkpoint outside any run."""
    facts = {
        "run_id": settings and settings.checkpoint_settings.run_id,
        "behavior": weights.spec.name,
        "step": steps,
        "mean_return": score,
        "playfleet": __version__,
    }
    metadata = {key: str(value) for key, value in facts.items() if value is not None}
    engine = (settings or RunSettings()).fleet_settings.engine
    return engine_kind(engine).export_model(weights, probe, metadata)
