"""Trains on a game with one mistake in it. `bench/findings.py` does so with whole runs."""

import pytest

from playfleet.core.lease import Episode
from playfleet.core.tags import SUCCESS
from playfleet.diagnosis.diagnosis import Diagnosis
from playfleet.diagnosis.facts import Peak
from playfleet.diagnosis.progress import estimate
from tests.diagnosis.games import MISTAKES, Seek, settings_for
from tests.learning.harness import Player, run_settings, start


def findings_in(mistake, seed=0):
    """Returns the findings at the end, and the kinds of all that ever stood."""
    game, behavior = Seek(mistake, seed=seed), settings_for(mistake)
    learner, added = start(game.spec, seed=seed, **behavior)
    settings = run_settings(**behavior).behavior("Seek")
    diagnosis, player = Diagnosis(game.spec, settings, None, True, []), Player(game)
    progress, peak, steps, kinds = diagnosis.progress, None, 0, set()
    while steps < settings.max_steps:
        learner.accept(
            "Seek", player.play(learner.weights("Seek"), added.update_size // game.agents)
        )
        new = slice(progress.episodes, None)
        ended = zip(player.returns[new], player.lengths[new], game.outcomes[new], strict=True)
        progress.add_statistic(SUCCESS, game.outcomes[new])
        progress.add_episodes([Episode(0, total, 0, n, not won) for total, n, won in ended])
        if len(set(player.ended)) == game.agents:
            window = player.returns[:-101:-1]
            progress.note_returns(window)
            if len(window) == 100 and (not peak or estimate(window).mean > peak.mean_return):
                peak = Peak(steps, estimate(window).mean)
        result = learner.update("Seek")
        steps = result.steps
        diagnosis.add_update(result.metrics)
        if result.evidence:
            diagnosis.judge(result.evidence, steps // added.update_size, peak)
            kinds |= {finding.kind for finding in diagnosis.findings}
    return diagnosis.findings, kinds


@pytest.mark.parametrize("mistake", MISTAKES)
def test_a_planted_mistake_is_found_and_named(mistake):
    findings, _ = findings_in(mistake)
    wanted = MISTAKES[mistake]
    (message,) = [finding.message for finding in findings if finding.kind == wanted.kind]
    assert wanted.names in message


def test_the_game_without_a_mistake_never_has_a_finding():
    assert findings_in("") == ([], set())
