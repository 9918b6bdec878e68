"""Turns a policy's weights into the model files that its game loads."""

import logging
from dataclasses import replace

import onnx
from google.protobuf.message import DecodeError

from playfleet import __version__
from playfleet.core.errors import UsageError
from playfleet.core.policy import ReferenceOutputs, Weights
from playfleet.core.specs import BehaviorSpec
from playfleet.engines import engine_kind
from playfleet.engines.builds.recognition import engine_for_spec
from playfleet.settings.schema import RunSettings

log = logging.getLogger(__name__)


def for_plugin(
    settings: RunSettings | None, weights: Weights, named: str | None, announced: str
) -> Weights:
    """Set the plugin to export for: the one `named` by the user, or else the game's.

    Raises UsageError if the engine cannot write a model for a named one.
    """
    spec = replace(weights.spec, plugin=named or announced or weights.spec.plugin)
    kind = engine_kind(engine := _engine_of(settings, spec))
    if not kind.has_plugin_versions:
        if named:
            raise UsageError(
                f"{spec.name} was trained with the engine '{engine}', whose models do not depend "
                "on a plugin's version. Leave out --plugin."
            )
    elif named:
        kind.check_plugin(spec)
    elif assumption := kind.assumed_plugin(spec):
        log.warning("%s", assumption)
    return replace(weights, spec=spec)


def make_model(
    settings: RunSettings | None,
    weights: Weights,
    probe: ReferenceOutputs,
    steps: int | None,
    score: float | None,
    run_token: str | None = None,
) -> dict[str, bytes]:
    """Export a model. Returns its files, by the endings of their names.

    `settings` is None for a checkpoint outside any run. With a `run_token`, a later export of the
    same run recognizes the file.
    """
    kind = engine_kind(_engine_of(settings, weights.spec))
    fields = {
        "run_id": settings and settings.checkpoint_settings.run_id,
        "run_token": run_token,
        "behavior": weights.spec.name,
        "plugin": weights.spec.plugin or None,
        "step": steps,
        "mean_return": score,
        "playfleet": __version__,
    }
    metadata = {key: str(value) for key, value in fields.items() if value is not None}
    return kind.model_files(weights, probe, metadata)


def loaded_by(settings: RunSettings | None, weights: Weights) -> str:
    """Name the versions of the engine's plugin or runtime that load the policy's model."""
    return engine_kind(_engine_of(settings, weights.spec)).loaded_by(weights)


def is_from_the_same_run(model: bytes, other: bytes) -> bool:
    """Whether both are ONNX files whose metadata name the same run and behavior."""
    try:
        first, second = (
            {entry.key: entry.value for entry in onnx.load_from_string(content).metadata_props}
            for content in (model, other)
        )
    except DecodeError:
        return False
    return all(key in first and first[key] == second.get(key) for key in ("run_token", "behavior"))


def _engine_of(settings: RunSettings | None, spec: BehaviorSpec) -> str:
    """Return the engine that writes this behavior's models."""
    if spec.own:
        return spec.own.engine
    if settings:
        return settings.fleet_settings.engine
    return engine_for_spec(spec)
