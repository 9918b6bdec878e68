"""Hands the parsed options to `resolve`, which turns flags into settings."""

from argparse import Namespace

from playfleet.settings.loading import Loaded
from playfleet.settings.overrides import Override
from playfleet_cluster.resolve import (
    GivenFlags,
    overrides_for,
    settings_from_flags,
    training_settings,
)


def settings_for(options: Namespace) -> Loaded:
    """Resolve a command's settings. Also turns on `options.debug` if the config asks for it."""
    resolve = training_settings if options.command == "train" else settings_from_flags
    loaded = resolve(getattr(options, "config", None), _flags(options))
    options.debug = loaded.settings.debug
    return loaded


def overrides_in(options: Namespace) -> list[Override]:
    """Return the config keys that a command's flags set."""
    return overrides_for(_flags(options))


def _flags(options: Namespace) -> GivenFlags:
    return [*options.given, ("--debug", True)] if options.debug else list(options.given)
