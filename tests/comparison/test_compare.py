import csv
import os
import re
import shutil
import subprocess
from pathlib import Path
from types import SimpleNamespace

import pytest
from pyarrow import fs
from pytest import approx

from playfleet.comparison.compare import compare, rankings_of
from playfleet.comparison.report import MINUTES, STEPS, figure
from playfleet.core.errors import UsageError
from playfleet.core.tags import ELO, GROUP_RETURN, SUCCESS
from playfleet.runs.folder import RunFolder
from playfleet.runs.summary import BehaviorSummary, IncidentSummary
from playfleet_cluster.cli import main
from playfleet_cluster.sweeps.tune import last_scores
from tests.comparison.runs import DAWN, write_mlagents_events, write_run
from tests.runs.minio import SECRET, serving
from tests.shared import shared


@pytest.fixture(autouse=True)
def results(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return Path("results")


def pick(rows, *columns):
    return [tuple(row[column] for column in columns) for row in rows]


def crash(seconds, message="It crashed."):
    return IncidentSummary(kind="engine_crash", message=message, time=DAWN + seconds, folder="")


@pytest.mark.parametrize("later", [{}, {1500: -1}])
def test_scores_from_before_the_game_changed_are_not_ranked(results, later):
    changed = BehaviorSummary(steps=1500, max_steps=1500, game_start=1000)
    write_run(results / "changed", {500: 19, 1000: 20, **later}, behaviors={"Ball": changed})
    write_run(results / "fresh", {1000: -2}, beta=0.2)
    rows = compare(["changed", "fresh"])
    assert pick(rows, "group", "rank", "iqm") == [("fresh", 1, -2), ("changed", None, None)]
    if later:
        assert pick(compare(["changed"]), "iqm", "seconds") == [(-1, approx(15))]


@pytest.mark.parametrize(
    "name", ["summary.json", "checkpoints/00000001.json", "episodes/part-000000.parquet"]
)
def test_rows_are_not_written_over_a_runs_own_files(results, name, capsys):
    run = write_run(results / "a", {1000: 1})
    before = {path: path.read_bytes() for path in run.rglob("*") if path.is_file()}
    assert main(["compare", "a", f"--out={run / name}"]) == 2
    assert "a run's own files" in capsys.readouterr().err
    assert {path: path.read_bytes() for path in run.rglob("*") if path.is_file()} == before
    assert main(["compare", "a", "--out=summary.json"]) == 0


def test_seeds_are_grouped_and_ranked_at_equal_steps(results, capsys):
    for seed in range(3):
        write_run(results / f"high-seed{seed}", {1000: 11 + seed}, seed, beta=0.1)
        write_run(results / f"near_{seed}", {1000: 10 + seed}, seed, beta=0.2)
        write_run(results / f"long-{seed}", {1000: 1 + seed, 2000: 500}, seed, beta=0.3)
    write_run(results / "alone", {1000: 0}, beta=0.4)
    before = {path: path.read_bytes() for path in results.rglob("*") if path.is_file()}

    rows = compare(["results", "results/../results/long-0"])

    assert pick(rows, "rank", "runs", "steps", "iqm", "difference", "verdict") == [
        (1, 3, 1000, 12, None, "highest"),
        (2, 3, 1000, 11, -1, "within noise"),
        (3, 3, 1000, 2, -10, "worse"),
        (4, 1, 1000, 0, -12, "too few seeds"),
    ]
    assert [Path(row["group"]).name for row in rows] == ["high", "near", "long", "alone"]
    assert pick(rows, "ci_low", "ci_high")[::3] == [(11, 13), (None, None)]
    assert pick(rows, "seconds", "steps_per_second")[2] == approx((10, 100))
    assert {k: v for k, v in rows[1].items() if k.startswith("setting/")} == {
        "setting/hyperparameters.beta": "0.2"
    }
    assert main(["compare", "high-seed0", "high-seed1", "near_0", "near_1"]) == 0
    assert "high scores highest. Its lead over near is within noise." in capsys.readouterr().out
    assert "within noise" in Path("comparison.html").read_text(encoding="utf-8")
    assert before == {path: path.read_bytes() for path in results.rglob("*") if path.is_file()}


def test_a_failed_run_holds_nobody_back_and_a_live_one_does(results):
    write_run(results / "a", {100: 1, 200: 2, 300: 3})
    write_run(results / "b", {100: 9}, seed=1, status="failed")
    live = write_run(results / "c", {100: 5, 200: 6}, beta=0.5, status="running")

    with RunFolder(live).locked():
        rows = compare(["a", "b", "c"])
    assert pick(rows, "steps", "iqm", "left_out") == [(200, 6, None), (200, 2, "1 failed")]
    killed = compare(["a", "c"])
    assert pick(killed, "rank", "steps", "left_out") == [(1, 300, None), (None, 300, "1 failed")]
    assert pick(compare(["a", "b"], steps=100), "runs", "iqm") == [(2, 5)]


def test_a_later_lesson_outranks_a_higher_score(results, capsys):
    for seed, lessons in enumerate([2, 2, 1]):
        write_run(results / f"far-{seed}", {100: 9 - 4 * lessons}, seed, lessons=lessons)
    write_run(results / "stuck", {100: 9}, beta=0.5)
    assert pick(compare(["results"]), "lessons_done", "iqm", "verdict", "left_out") == [
        (2, 1, "highest", "1 at another lesson"),
        (0, 9, "earlier lesson", None),
    ]
    assert main(["compare", "results"]) == 0
    assert "It has reached a later lesson than" in capsys.readouterr().out


def test_a_run_whose_agents_have_not_all_finished_an_episode_is_not_ranked(results):
    write_run(results / "a", {100: None}, incidents=[crash(1)])
    write_run(results / "b", {100: 3}, beta=0.5)
    rows = compare(["a", "b"], report="page.html")
    assert pick(rows, "rank", "left_out") == [(1, None), (None, "1 without a score at this step")]


def test_runs_on_different_builds_are_not_seeds_of_each_other(results):
    for seed, build in enumerate(["a" * 64, "a" * 64, "b" * 64]):
        write_run(results / str(seed), {100: seed}, seed, build_hash=build)
    assert pick(compare(["results"]), "runs", "setting/build") == [(1, "b" * 8), (2, "a" * 8)]


@pytest.mark.parametrize(
    ("tags", "score"),
    [({}, 1), ({GROUP_RETURN: 5}, 6), ({GROUP_RETURN: 5, ELO: 1250}, 1250)],
)
def test_a_run_of_mlagents_is_scored_with_its_group_reward_or_by_its_elo(results, tags, score):
    write_mlagents_events(results / "theirs" / "Ball", {100: 1}, DAWN, also=tags)
    assert pick(compare(["theirs"]), "iqm") == [(score,)]


def test_groups_and_the_metric_can_be_chosen(results):
    for name, value in (("a", 1), ("b", 3), ("c", 8)):
        write_run(results / name, {100: value})

    rows = compare(groups={"old": ["a", "b"], "new": ["c"]}, metric="self-play/elo")

    assert pick(rows, "group", "iqm") == [("old", -2), ("new", -8)]
    with pytest.raises(UsageError, match="Did you mean 'Self-play/ELO'"):
        compare(["a"], metric="Selfplay/Elo")


@pytest.mark.parametrize(
    ("metric", "ranked"),
    [
        ("is_success", [("b", 0.75), ("a", 0.5)]),
        ("Falls", [("b", 4), ("a", 1)]),
        ("-falls", [("a", -1), ("b", -4)]),
        ("group_reward", [("a", 7), ("b", 6)]),
    ],
)
def test_a_statistic_ranks_by_its_short_name_and_a_minus_ranks_the_lowest_first(
    results, metric, ranked
):
    for name, values in {"a": (0.5, 1, 7), "b": (0.75, 4, 6)}.items():
        tags = dict(zip((SUCCESS, "Info/falls", GROUP_RETURN), values, strict=True))
        write_mlagents_events(results / name / "Ball", {100: 0}, DAWN, also=tags)
    assert pick(compare(["a", "b"], metric=metric), "group", "iqm") == ranked


def test_scores_of_different_statistics_are_not_ranked(results):
    for name in "ab":
        write_run(results / name, {100: 1})
    config = results / "b" / "configuration.yaml"
    config.write_text(config.read_text().replace("  score: null", "  score: is_success"))
    with pytest.raises(UsageError, match="by its return in a, and by is_success in b"):
        compare(["a", "b"])
    assert len(compare(["a", "b"], metric="reward")) == 2


def test_a_trial_that_ends_is_told_with_its_score(results):
    trial = SimpleNamespace(name="a", location=write_run(results / "a", {100: 1, 200: 2.5}))
    shown = [last_scores(trial, metric) for metric in (None, "elo", "coins")]
    assert shown == [" Score: 2.5.", " elo: -2.5.", ""]


def test_time_leaves_out_the_pause_before_a_resume_and_incidents_sit_on_the_curve(results):
    write_run(results / "a", {1000: 1, 2000: 2})
    write_run(results / "a", {3000: 3, 6000: 4}, resume=(2000, 86_400), incidents=[crash(20)])
    (ranking,) = rankings_of(["a"], {}, None, None, "results")

    assert pick(ranking.rows, "seconds", "steps_per_second") == [approx((60, 100))]
    for axis, place in ((STEPS, 2000), (MINUTES, 1 / 3)):
        (mark,) = (t for t in figure(ranking, axis, "return")["data"] if t["mode"] == "markers")
        assert mark["x"] == approx([place])
        assert mark["hovertext"] == ["a: It crashed."]


def test_mlagents_events_with_a_resume_and_a_half_written_end(results):
    folder = results / "theirs" / "Ball"
    write_mlagents_events(folder, {100: 1, 200: 2, 300: 99}, DAWN)
    last = write_mlagents_events(folder, {300: 3, 400: 4, 500: 5}, DAWN + 5000, number=1)
    last.write_bytes(last.read_bytes()[:-5])
    write_run(results / "ours", {300: 7, 600: 8})

    rows = compare(["theirs", "ours"])

    assert pick(rows, "group", "steps", "iqm") == [("ours", 400, 7), ("theirs", 400, 4)]
    assert rows[1]["seconds"] == approx(4)
    assert compare(["theirs"], steps=300)[0]["iqm"] == 3


def test_runs_and_the_report_at_a_uri(results, tmp_path_factory, capsys):
    for seed in range(2):
        write_run(results / f"a-{seed}", {100: 1, 200: 4 + seed}, seed)
    with serving(tmp_path_factory.mktemp("minio")) as minio:
        # With threads, old pyarrow deadlocks on an upload of many files.
        source = str(results.absolute())
        fs.copy_files(source, "runs/all", destination_filesystem=minio.files, use_threads=False)

        assert main(["compare", minio.uri("all"), "--report", minio.uri("page.html")]) == 0

        page = minio.files.open_input_stream("runs/page.html").read().decode()
        assert pick(compare(["a-1"], results_dir=minio.uri("all")), "iqm") == [(5,)]
    printed = capsys.readouterr().out
    assert "<td>4.5</td>" in page and "4 to 5" in printed
    assert SECRET not in page + printed


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ([], "nothing to compare"),
        (["--group", "lonely"], "nothing to compare"),
        (["nowhere"], "There is no run in nowhere"),
        (["a", "--steps=0"], "from 1 up"),
        (["a", "--report=page.pdf"], "End it in .html"),
    ],
)
def test_bad_usage_is_refused(results, capsys, line, message):
    write_run(results / "a", {100: 1})
    assert main(["compare", *line]) == 2
    assert message in capsys.readouterr().err
    assert not Path("comparison.html").exists()


HOSTILE = "</script><script>document.title='run'</script><b>x</b>[red]"


def test_a_mistyped_id_is_answered_with_the_nearest(results, capsys):
    (results / "walker").mkdir(parents=True)
    assert main(["compare", "wakler"]) == 2
    assert "Did you mean 'walker'?" in capsys.readouterr().err


def test_an_inference_run_is_no_seed_of_the_run_that_it_played(results):
    write_run(results / "a", {100: 1})
    write_run(results / "a-inference", {100: 9})
    rows = compare("results", steps=1e2)
    assert pick(rows, "runs", "iqm", "setting/inference") == [(1, 9, "true"), (1, 1, "false")]


@pytest.fixture
def hostile_page(results):
    about = {"behavior": "<script>", "incidents": [crash(1, HOSTILE)], "message": HOSTILE}
    write_run(results / "=1+1", {100: 2, 200: 3}, **about)
    write_run(results / "b", {100: 1, 200: 2}, beta=0.5, **about)
    assert main(["compare", "=1+1", "--out=rows.csv", "--group", HOSTILE, "b"]) == 0
    return Path("comparison.html").absolute()


def test_names_stay_text(capsys, hostile_page):
    page = hostile_page.read_text(encoding="utf-8")
    assert HOSTILE in capsys.readouterr().out
    assert "<h1>&lt;script&gt;: score" in page
    assert "<script>document.title" not in page
    with Path("rows.csv").open(newline="") as file:
        assert pick(csv.DictReader(file), "behavior", "group")[0] == ("<script>", "'=1+1")


@pytest.mark.slow
def test_a_browser_draws_the_page_without_a_network(hostile_page, tmp_path):
    if not shutil.which("chromium") or os.geteuid():
        pytest.skip("needs chromium, and the right to make a network namespace")
    flags = ["--headless", "--no-sandbox", f"--user-data-dir={tmp_path / 'profile'}", "--dump-dom"]
    command = [shared("tools/loopback-only"), "chromium", *flags, hostile_page.as_uri()]

    drawn = subprocess.run(command, capture_output=True, text=True, check=True).stdout

    legends = re.findall(r'<text class="legendtext".*?>([^"]*?)</text>', drawn)
    assert legends == 2 * ["=1+1", HOSTILE.replace("<", "&lt;").replace(">", "&gt;")]
    assert "<title>playfleet: &lt;script&gt;</title>" in drawn
