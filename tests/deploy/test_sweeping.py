"""A sweep on a real head."""

import json

import pytest


@pytest.mark.slow
def test_a_sweep_runs_as_a_job_and_its_trials_join_the_cluster(head):
    (head.folder / "desk").mkdir()
    (head.folder / "desk" / "config.yaml").write_text("behaviors: {Pole: {max_steps: 1500}}")
    job = "ray", "job", "submit", "--address=http://127.0.0.1:8265", "--working-dir=desk", "--"
    flags = "--env=CartPole-v1", "--grid=beta=0.1,0.01", "--seeds=1"
    flags += (f"--results-dir={head.folder / 'results'}",)

    output = head.run(*job, "playfleet", "sweep", "config.yaml", *flags, expect=0)

    assert "Pole: score at step 1,500" in output
    trials = sorted((head.folder / "results" / "sweep").glob("*/seed-0"))
    assert len(trials) == 2
    for trial in trials:
        assert json.loads((trial / "summary.json").read_bytes())["status"] == "finished"
        assert "address: auto" in (trial / "configuration.yaml").read_text()
        assert not (trial / "run_logs" / "ray.log").exists()  # that of a private Ray
