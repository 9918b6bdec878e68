"""Fills in the report's page."""

from collections.abc import Mapping

from playfleet.comparison import wording
from playfleet.comparison.page import render_page
from playfleet.report import charts
from playfleet.report.clips import Clips
from playfleet.report.events import events_of
from playfleet.report.records import BehaviorRecords, RunRecords
from playfleet.settings.credentials import for_sharing
from playfleet.settings.loading import dump
from playfleet.settings.uris import without_credentials

SIGNATURE = '<meta name="generator" content="playfleet report">'  # the page is known by it
OPEN_HISTOGRAMS = 48  # more than these are folded away
OPEN_EVENTS = 12


def render_report(run: RunRecords, clips: Mapping[str, Clips]) -> str:
    """Render the page. `clips` are by behavior; one that is not in it shows no such section."""
    settings = run.history.settings
    return render_page(
        __package__,
        "run.html",
        signature=SIGNATURE,
        run=run,
        clips=clips,
        facts=_facts(run),
        standing=_standing(run),
        settings=settings and without_credentials(dump(for_sharing(settings))),
        events_of=events_of,
        charts=charts,
        number=wording.number,
        open_histograms=OPEN_HISTOGRAMS,
        open_events=OPEN_EVENTS,
    )


def _facts(run: RunRecords) -> list[str]:
    """List what the run was, for the line under its name."""
    history, summary, facts = run.history, run.summary, list[str]()
    if history.status != "unknown":
        facts.append(history.status.capitalize())
    if settings := history.settings:
        game = without_credentials(settings.env_settings.env_path or "a game in an editor")
        facts.append(f"trained by {history.trainer} on {game}")
    if summary.seconds:
        facts.append(f"took {wording.duration(summary.seconds)}")
    if summary.seed is not None:
        facts.append(f"seed {summary.seed}")
    if count := summary.incident_count:
        facts.append(f"{count:,} incident{'s' * (count > 1)}")
    return facts


def _standing(run: RunRecords) -> list[list[str]]:
    """Make the table of behaviors, with each one's steps and score."""
    headings = ["behavior", "steps", "episodes", "score", "best score"]
    return [headings, *map(_behavior_row, run.behaviors.values())]


def _behavior_row(behavior: BehaviorRecords) -> list[str]:
    entry, score = behavior.summary, behavior.summary.score
    if score is None and behavior.score:
        score = behavior.score.score(behavior.score.last_step)
    limit = f" of {entry.max_steps:,}" if entry.max_steps > entry.steps else ""
    best = entry.best and f"{wording.number(entry.best.score)} at step {entry.best.step:,}"
    episodes = f"{entry.episodes:,}" if entry.episodes else "-"
    steps = f"{entry.steps:,}{limit}"
    return [behavior.name, steps, episodes, wording.number(score) or "-", best or "-"]
