import base64
import html
import io
import os
import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from playfleet.core.findings import Distributions, Finding, Histogram
from playfleet.core.tags import LESSON, SUCCESS
from playfleet.report import charts
from playfleet.report.clips import Clip, pick
from playfleet.report.events import events_of
from playfleet.report.records import read_records
from playfleet.runs.distributions import StoredDistributions
from playfleet.runs.folder import RunFolder
from playfleet.runs.references import find_run
from playfleet.runs.summary import IncidentSummary, Resume
from playfleet_cluster.cli import main
from playfleet_cluster.watching import clips
from tests.comparison.runs import DAWN, write_mlagents_events, write_run
from tests.released.test_released import RUNS, every_run
from tests.shared import shared

HOSTILE = "</script><script>document.title='run'</script><b>x</b>"
GAMES = Path(__file__).parents[1] / "watching" / "games.py"
PPO = RUNS[-1].with_name("ppo")


@pytest.fixture(autouse=True)
def _in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def report(run, *flags):
    """The page's body, without its scripts."""
    assert main(["report", str(run), *flags]) == 0
    page = Path("report.html").read_text(encoding="utf-8")
    return re.sub(r"<script.*?</script>", "", page[page.rindex("<body>") :], flags=re.DOTALL)


def behavior_of(run):
    records = read_records(find_run(str(run), "results"))
    (behavior,) = records.behaviors.values()
    return behavior, events_of(records, behavior)


def crash(seconds, message="It crashed."):
    return IncidentSummary(kind="engine_crash", message=message, time=DAWN + seconds, folder="a")


def test_events_are_marked_at_their_steps_in_every_chart():
    write_run(Path("a"), {100: 1, 200: 2})
    resumes = [
        Resume(time=DAWN + 61, steps={"Ball": 200}, changes=["beta: 1 -> 2"]),
        Resume(time=DAWN + 99, steps={"Ball": 400}, changes=["never trained with"]),
    ]
    about = {"incidents": [crash(1.5), crash(63.5)], "resumes": resumes}
    findings = [Finding("no_reward", "Ball", 120, "..."), Finding("collapse", "Other", 5, "...")]
    write_run(Path("a"), {300: 3, 400: 4}, resume=(200, 60), findings=findings, **about)

    behavior, events = behavior_of("a")

    expected = {
        "Finding": [120],
        "Incident": [150, 350],
        "Resume": [200],
        "Changed settings": [200],
    }
    assert [(e.step, e.kind) for e in events if e.step == 200] == [
        (200, "Resume"),
        (200, "Changed settings"),
    ]
    score, returns, _elo = charts.charts_of(behavior, events)["Results"]
    for chart in (score, returns):
        assert {t["name"]: t["x"] for t in chart.figure["data"] if "name" in t} == expected
    assert returns.figure["data"][0]["y"] == [1, 2, 3, 4]
    assert "beta: 1 -&gt; 2" in report("a", "--episodes=0")


def test_a_run_of_mlagents_shows_its_resume_lesson_success_and_own_statistics():
    folder, tags = Path("a/Ball"), {SUCCESS: 0.5, "Coins": 3, "Policy/Clip Fraction": 0.1}
    write_mlagents_events(folder, {100: 1, 200: 2}, DAWN, also={f"{LESSON}size": 0})
    write_mlagents_events(folder, {300: 3, 400: 4}, DAWN + 60, 1, {f"{LESSON}size": 1, **tags})

    behavior, events = behavior_of("a")

    assert [(event.step, event.kind) for event in events] == [(200, "Resume"), (300, "Lesson")]
    titles = {s: [c.title for c in found] for s, found in charts.charts_of(behavior, []).items()}
    assert titles["Results"] == ["Score", "Environment/Cumulative Reward", SUCCESS]
    assert titles["The game's statistics"] == ["Coins"]
    assert titles["Learning"] == ["Policy/Clip Fraction"]
    assert "None were looked for" in report("a", "--episodes=0")


def test_a_long_line_is_thinned_by_averaging():
    steps, values = charts.thin(np.arange(1.0, 7), np.array([1.0, 3, 5, 7, 9, 21]), most=3)
    assert (steps.tolist(), values.tolist()) == ([2, 4, 6], [2, 6, 15])


@every_run
def test_every_stored_run_has_a_report_and_is_left_alone(stored):
    run = Path(shutil.copytree(stored, "run"))
    before = {path: path.read_bytes() for path in run.rglob("[!.]*.*")}
    page = report(run, "--episodes=0")
    assert "<b>Losses/Policy Loss</b>" in page and "<b>Score</b>" in page
    assert "not recorded their distributions" in page
    assert {path: path.read_bytes() for path in run.rglob("[!.]*.*")} == before


def test_the_clips_are_of_the_median_the_best_and_the_worst_episode(monkeypatch):
    monkeypatch.setattr(clips, "can_write_mp4", lambda: False)
    monkeypatch.setattr(clips, "CLIP_SECONDS", 0.55)
    game = ["--env", f"{GAMES}:Counter", "--env-args", "lengths=[2,9,1,4,3]"]
    page = report(shutil.copytree(PPO, "run"), "--episodes=5", *game)

    found = re.findall(r"<b>(\w+)</b>[^/]*Return (\d)[^\n]*\n[^,]*gif;base64,([^\"]*)", page)
    gifs = [Image.open(io.BytesIO(base64.b64decode(each[2]))) for each in found]
    assert [each[:2] for each in found] == [("Typical", "3"), ("Best", "9"), ("Worst", "1")]
    assert [gif.n_frames for gif in gifs] == [4, 6, 2]  # the longest is cut
    assert [gif.convert("RGB").getpixel((0, 0))[1] // 20 for gif in gifs] == [4, 1, 2]  # episodes
    assert page.count("s are shown") == 1


def test_of_equal_returns_none_is_called_the_best():
    played = [Clip(b"", ".gif", 1.0, length) for length in (5, 3, 4)]
    assert pick(played) == {"Typical, and none had another return": played[2]}


@pytest.mark.parametrize(
    ("flags", "words"),
    [([f"--env={GAMES}:Blind"], "gives no picture"), (["--env=gone.py:make"], "gone.py")],
)
def test_a_game_that_cannot_be_drawn_costs_only_the_clips(flags, words):
    page = report(shutil.copytree(PPO, "run"), *flags)
    assert words in page[page.index("There are no clips") :]


def test_only_a_report_is_replaced_without_force_and_only_a_run_has_one(capsys):
    run = write_run(Path("a"), {100: 1})
    Path("report.html").write_bytes(b"mine")
    assert main(["report", "a", "--episodes=0"]) == 2
    assert Path("report.html").read_bytes() == b"mine"
    assert "None. Nothing was noticed" in report(run, "--episodes=0", "--force")
    assert "trained in an editor" in report(
        shutil.copytree(RUNS[-1].with_name("poca"), "b"), "--set=env_settings.env_path=null"
    )
    Path("empty").mkdir()
    for wrong in ("empty", "a@best", "missing"):
        assert main(["report", wrong]) == 2


@pytest.fixture
def hostile_page():
    about = {"incidents": [crash(1, HOSTILE)], "message": HOSTILE, "advice": HOSTILE}
    about["findings"] = [Finding(HOSTILE, "<script>", 100, HOSTILE)]
    about["resumes"] = [Resume(time=DAWN, steps={"<script>": 100}, changes=[HOSTILE])]
    run = RunFolder(write_run(Path("a&b"), {100: 2, 200: 3}, behavior="<script>", **about))
    write_mlagents_events(run.behavior("<script>"), {200: 3}, DAWN + 9, also={HOSTILE: 1})
    sensors, actions = (
        [Histogram(HOSTILE, 2, 2, 2, 0, (9,))],
        [Histogram("b", 0, 1, 0, 0, (3, 1), True)],
    )
    stored = StoredDistributions(
        behaviors={"<script>": Distributions(200, (*sensors,), (*actions,))}
    )
    run.write(run.distributions, stored.model_dump_json().encode())
    return report("a&b", "--episodes=0")


def test_findings_come_first_and_names_stay_text(hostile_page):
    assert re.findall("<h2>(.*?)</h2>", hostile_page)[:3] == [
        "Findings",
        "Standing",
        "&lt;script&gt;",
    ]
    assert "always 2" in hostile_page and "Choice 0: 75.0%" in hostile_page
    assert html.unescape(hostile_page).count(HOSTILE) >= 6
    assert "<footer> Written by" in hostile_page  # a run with findings gets no advice on speed
    page = Path("report.html").read_text(encoding="utf-8")
    assert "<script>document.title" not in page and "<b>x</b>" not in page


@pytest.mark.slow
def test_a_browser_draws_every_chart_without_a_network(hostile_page, tmp_path):
    if not shutil.which("chromium") or os.geteuid():
        pytest.skip("needs chromium, and the right to make a network namespace")
    flags = ["--headless", "--no-sandbox", f"--user-data-dir={tmp_path / 'profile'}", "--dump-dom"]
    command = [
        shared("tools/loopback-only"),
        "chromium",
        *flags,
        (tmp_path / "report.html").as_uri(),
    ]

    drawn = subprocess.run(command, capture_output=True, text=True, check=True).stdout

    assert drawn.count('class="plotly-graph-div js-plotly-plot"') == 4
    assert "<title>playfleet: a&amp;b</title>" in drawn
