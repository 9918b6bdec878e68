"""A user's folder may hold files that are named as our modules are, or as the libraries'."""

import sys

NAMES = ("actors", "cluster", "playfleet_actors", "playfleet", "ray", "torch", "numpy", "random")


def test_no_file_in_the_users_folder_stands_in_for_a_module(fleet):
    for name in NAMES:
        (fleet.folder / f"{name}.py").write_text(f"raise SystemExit('My {name}.py was imported.')")
    (fleet.folder / "my_game.py").write_text(
        "import gymnasium\ndef make(): return gymnasium.make('CartPole-v1')"
    )
    # As the installed command starts, which is without the current folder on its path.
    script = "import sys; del sys.path[0]; import runpy; "
    script += "runpy.run_module('playfleet_cluster', run_name='__main__')"
    config = fleet.config(300, "make")
    fleet.follow(
        [sys.executable, "-c", script, "train", config, "--run-id=run", "--env=my_game:make"]
    )

    assert "was imported" not in fleet.wait()
    assert (fleet.steps("make"), fleet.incidents) == (300, [])
