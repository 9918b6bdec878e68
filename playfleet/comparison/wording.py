"""Formats a ranking as table cells and sentences, for both the terminal and the report."""

import math
from datetime import timedelta

from playfleet.comparison.ranking import SETTING_PREFIX, Ranking, Row

Cells = list[list[str]]  # the first row holds the headings


def results(ranking: Ranking) -> Cells:
    """Make the table of groups and scores, without the columns that would be empty."""
    has_lessons = any(row["lessons_done"] for row in ranking.rows)
    lines = [_result(row, has_lessons) for row in ranking.rows]
    headings = [heading for heading in lines[0] if any(line[heading] for line in lines)]
    return [headings, *([line[heading] for heading in headings] for line in lines)]


def _result(row: Row, has_lessons: bool) -> dict[str, str]:
    bounds = number(row["ci_low"]), number(row["ci_high"])
    noise = "" if row["noise"] is None else f" ± {number(row['noise'])}"
    shows_lessons = has_lessons and row["lessons_done"] is not None
    return {
        "rank": str(row["rank"] or "-"),
        "group": row["group"],
        "runs": str(row["runs"]),
        "lessons done": str(row["lessons_done"]) if shows_lessons else "",
        "score": number(row["iqm"]),
        "95% interval": " to ".join(bounds) if all(bounds) else "",
        "to the highest": number(row["difference"]) + noise,
        "verdict": row["verdict"] or "",
        "time": duration(row["seconds"]),
        "steps/s": speed(row["steps_per_second"]),
        "incidents": str(row["incidents"]),
        "left out": row["left_out"] or "",
    }


def settings(ranking: Ranking) -> Cells:
    """Make the table of settings that differ between groups. It is empty if none do."""
    keys = [key for key in ranking.rows[0] if key.startswith(SETTING_PREFIX)]
    lines = [
        [k.removeprefix(SETTING_PREFIX), *(row[k] or "?" for row in ranking.rows)] for k in keys
    ]
    return [["setting", *ranking.groups], *lines] if lines else []


def runs(ranking: Ranking) -> Cells:
    """Make the table of single runs, with each one's status, last score and speed."""
    lines = [["run", "seed", "status", "steps", "last score", "steps/s", "incidents", "message"]]
    for run in (run for group in ranking.groups.values() for run in group):
        seed, figures = run.settings.env_settings.seed if run.settings else -1, ["", "", ""]
        if curve := run.curves.get(ranking.behavior):
            score = number(curve.score(curve.last_step))
            figures = [f"{curve.last_step:,}", score, speed(curve.steps_per_second)]
        about = [run.name, "" if seed == -1 else str(seed), run.status]
        lines.append([*about, *figures, str(run.incident_count), run.message])
    return lines


def conclusion(ranking: Ranking) -> str:
    """Say which group scores highest, and whether its lead is beyond noise."""
    ranked = [row for row in ranking.rows if row["rank"]]
    if len(ranked) < 2:
        return f"{'Only one' if ranked else 'No'} group has a score at this step."
    sentences = [f"{ranked[0]['group']} scores highest."]
    for verdict, sentence in (
        ("earlier lesson", "It has reached a later lesson than {}."),
        ("worse", "Its lead over {} is beyond noise."),
        ("within noise", "Its lead over {} is within noise."),
        ("too few seeds", "Its lead over {} may be noise: a test needs two seeds on each side."),
    ):
        if names := [row["group"] for row in ranked if row["verdict"] == verdict]:
            listed = " and ".join(names) if len(names) < 3 else f"{len(names)} groups"
            sentences.append(sentence.format(listed))
    return " ".join(sentences)


def number(value: float | None) -> str:
    """Format a score with four significant digits, or as a whole number from 1,000 up."""
    if value is None or math.isnan(value):
        return ""
    return f"{value:.4g}" if abs(value) < 1000 else f"{value:,.0f}"


def speed(value: float | None) -> str:
    """Format steps per second as a whole number, or None as an empty cell."""
    return "" if value is None else f"{value:,.0f}"


def duration(seconds: float | None) -> str:
    """Format seconds as H:MM:SS, or None as an empty cell."""
    return "" if seconds is None else str(timedelta(seconds=round(seconds)))
