"""Which port an engine gets, and what the user is told of an editor's."""

from pathlib import Path

import pytest

from playfleet.engines import engine_kind
from playfleet.engines.launch import Launch, editor_port_hint
from playfleet.settings.loading import dump
from playfleet_cluster.cli.options import settings_for
from playfleet_cluster.cli.parser import parse


@pytest.mark.parametrize(("engine", "usual"), [("unity", 5004), ("godot", 11008), ("schola", 8000)])
@pytest.mark.parametrize(
    ("config", "flags", "moved"),
    [
        ("{}", [], None),
        ("{base_port: 6000}", [], None),
        ("{base_port: 6000}", ["--base-port=7000"], 7000),
        ("{}", ["--base-port=5005"], 5005),
    ],
)
def test_only_the_flag_moves_an_editors_port(tmp_path, engine, usual, config, flags, moved):
    path = tmp_path / "config.yaml"
    path.write_text(f"env_settings: {config}")
    given = settings_for(parse(["train", str(path), f"--engine={engine}", *flags])).settings
    path.write_text(dump(given))
    fed_back = settings_for(parse(["train", str(path)])).settings
    for settings in (given, fed_back):
        assert Launch(settings, 0, 0, Path(), {}).port(engine_kind(engine).editor_port) == (
            moved or usual
        )
        told = editor_port_hint(settings)
        assert f"port {moved or usual}" in told
        assert ("base_port is for builds" in told) == ("6000" in config and not flags)


def test_a_files_base_port_still_serves_builds(launch):
    assert launch("game", index=2, env={"base_port": 6000}).port(5004) == 6002
    assert launch("game", index=2).port(5004) == 0
