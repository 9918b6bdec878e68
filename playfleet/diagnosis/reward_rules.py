"""Findings about rewards and episodes: whether there is anything to learn from."""

import math
from collections.abc import Iterator

from playfleet.diagnosis.facts import Facts, Remark
from playfleet.diagnosis.return_rules import reward_hacking

LEAST_EQUAL_RETURNS = 50
RAREST_REWARD = 1000  # steps between rewards
MOST_HORIZONS = 5  # in an episode
NEARLY_ALL = 0.95


def no_reward(facts: Facts) -> Iterator[Remark]:
    """No reward at all, or the same whatever the agent does."""
    signals, progress = facts.settings.reward_signals, facts.progress
    can_judge = facts.expects_learning if facts.has_guidance else facts.knows_the_game
    needs_reward = (
        "extrinsic" in signals and signals["extrinsic"].strength and "gail" not in signals
    )
    if not (needs_reward and can_judge):
        return
    if not facts.evidence.nonzero_rewards:
        message = (
            f"the reward was 0 in all {facts.evidence.steps:,} steps, so there is nothing to learn "
            "from. Check that the game gives it to this agent; if it is only hard to reach, "
            "reward the way there."
        )
        yield Remark("no_reward", message)
    elif (
        progress.episodes >= LEAST_EQUAL_RETURNS
        and math.isclose(progress.lowest_return, progress.highest_return, rel_tol=1e-6)
        and progress.untrained  # a trained policy may well be perfect every time
        and math.isclose(progress.untrained.mean, progress.highest_return, rel_tol=1e-6)
    ):
        message = (
            f"all {progress.episodes:,} episodes had the return {progress.highest_return:.6g}, "
            "whatever the agent did. Check that its actions reach the game; if the goal is only "
            "hard to reach, reward the way there."
        )
        yield Remark("constant_reward", message)


def sparse_reward(facts: Facts) -> Iterator[Remark]:
    """A reward so rare that chance alone does not lead to it."""
    steps, rewarded = facts.evidence.steps, facts.evidence.rewarded
    is_per_episode = rewarded * facts.progress.length > steps / 2  # so it is only late
    if 0 < rewarded < steps / RAREST_REWARD and facts.is_stalled and not is_per_episode:
        cure = "Add a curiosity reward signal or demonstrations, or reward the way there."
        if facts.has_guidance:
            cure = "Reward the way there, or begin with an easier lesson."
        message = (
            f"only {rewarded:,} of {steps:,} steps were rewarded, and the return has not risen."
        )
        yield Remark("sparse_reward", f"{message} {cure}")


def long_episodes(facts: Facts) -> Iterator[Remark]:
    """Episodes far longer than the discount looks ahead."""
    extrinsic, length = facts.settings.reward_signals.get("extrinsic"), facts.progress.length
    if extrinsic and length * (1 - extrinsic.gamma) > MOST_HORIZONS and facts.is_stalled:
        better = 1 - 10 ** -math.ceil(math.log10(length / 2))
        message = (
            f"episodes last {length:,.0f} steps, gamma {extrinsic.gamma:g} looks only "
            f"{1 / (1 - extrinsic.gamma):,.0f} ahead, and the return has not risen. "
            f"Raise gamma to {better:g}, or have the agent decide less often."
        )
        yield Remark("long_episodes", message)


def timeouts(facts: Facts) -> Iterator[Remark]:
    """Episodes that nearly all end at the time limit, unless reward hacking explains that."""
    if any(reward_hacking(facts)):
        return
    progress = facts.progress
    fails = facts.expects_learning and progress.never_succeeds
    if progress.truncated_share >= NEARLY_ALL and (fails or facts.is_stalled):
        outcome = "none succeeded" if fails else "the return has not risen"
        message = (
            f"{progress.truncated_share:.0%} of recent episodes ran into the time limit, after "
            f"{progress.length:,.0f} steps, and {outcome}. If they should end at "
            "a goal, raise the limit or bring the goal nearer."
        )
        yield Remark("timeouts", message)
