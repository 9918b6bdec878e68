"""Findings about the course of learning."""

from collections.abc import Iterator

from playfleet.diagnosis.facts import Facts, Remark
from playfleet.diagnosis.progress import RISE_ERRORS

FALL_ERRORS = 5  # standard errors; more than for a rise, since the highest of many is compared
LEAST_SUCCESS_LOST = 1 / 3
COLLAPSED = 0.5  # of the gain
LEAST_EXPLAINED_VARIANCE = 0.1


def reward_hacking(facts: Facts) -> Iterator[Remark]:
    """A return that rises while the game's success falls. Only one success measure is named."""
    for tag, history in facts.progress.successes.items():
        if not history.stages:
            continue
        *earlier, now = history.stages
        better = [
            stage
            for stage in earlier
            if stage.success.exceeds(now.success, FALL_ERRORS)
            and now.success.mean < (1 - LEAST_SUCCESS_LOST) * stage.success.mean
            and now.total_return.exceeds(stage.total_return, RISE_ERRORS)
        ]
        if better:
            then = max(better, key=lambda stage: stage.success.mean)
            message = (
                f"since step {then.step:,} the return has risen from {then.total_return.mean:.4g} "
                f"to {now.total_return.mean:.4g}, while '{tag}' has fallen from "
                f"{then.success.mean:.2g} to {now.success.mean:.2g}. The agent is farming a "
                "reward: watch it, and make that reward cost as much to undo as it pays."
            )
            yield Remark("reward_hacking", message)
            return


def collapse(facts: Facts) -> Iterator[Remark]:
    """A return that has lost most of what it had gained."""
    peak, recent, untrained = facts.peak, facts.progress.recent, facts.progress.untrained
    if not (peak and recent) or facts.settings.self_play:
        return
    gain, loss = (
        peak.mean_return - (untrained.mean if untrained else 0),
        peak.mean_return - recent.mean,
    )
    noise = untrained.error_of_difference(recent) if untrained else recent.error
    had_learned = gain > max(FALL_ERRORS * noise, facts.progress.least_gain)
    if had_learned and loss > max(COLLAPSED * gain, FALL_ERRORS * recent.error):
        message = (
            f"the return has fallen from {peak.mean_return:.4g} to {recent.mean:.4g}. The "
            f"checkpoint of step {peak.step:,}, from before that, is kept as RUN@best: ship it, or "
            "start from it with --initialize-from and a lower learning_rate."
        )
        yield Remark("collapse", message)


def unexplained_returns(facts: Facts) -> Iterator[Remark]:
    """A critic that cannot predict returns from what the agent sees."""
    explained = facts.explained_variance
    if explained is not None and explained < LEAST_EXPLAINED_VARIANCE and facts.is_stalled:
        message = (
            f"the critic explains {max(explained, 0):.0%} of the variance of returns, and the "
            "return has not risen. The reward seems to depend on something that the agent cannot "
            "see: add a sensor for it, or memory."
        )
        yield Remark("unexplained_returns", message)
