import sys

import numpy as np
import yaml

from playfleet.core.engine import Actions, Answer
from playfleet.engines.unity import demo
from playfleet.settings.schema import RunSettings
from tests.engines.support import Player, play, shadow_our_imports


class Pilot(Player):
    def __init__(self, rule):
        super().__init__()
        self.rule = rule

    def choose(self, reports):
        way, velocity, drift = np.hsplit(reports.observations[0], 3)
        thrust = self.rule(way, velocity - drift).clip(-1, 1).astype(np.float32)
        return Actions(thrust, np.zeros((len(way), 0), np.int64))


def score_of(start, rule):
    player = play(start(sys.executable, demo.ARGUMENTS), 101, Pilot(rule))
    ended, begun = player.exchanges[-1].reports
    assert ended.truncated.all()
    assert ended.ids == begun.ids
    return sum(reports.rewards.mean() for reports in player.reports)


def test_good_flying_scores_far_above_drifting(start):
    assert score_of(start, lambda way, speed: 0 * way) < 20
    assert score_of(start, lambda way, speed: 3 * way - 0.6 * speed + [0, 0.19]) > 90


def test_a_reset_begins_new_episodes_and_reports_no_ends(start):
    engine = start(sys.executable, demo.ARGUMENTS)
    player = play(engine, 5)
    player.next_answer = Answer([], reset=True)
    (reports,) = play(engine, 1, player).exchanges[-1].reports
    assert reports.deciding
    assert not reports.rewards.any()
    assert not reports.observations[0][:, 2:4].any()

    settings = RunSettings.model_validate(yaml.safe_load(demo.CONFIG.read_text()))
    assert list(settings.behaviors) == [reports.spec.name]


def test_no_file_of_the_current_folder_replaces_a_module(start, tmp_path, monkeypatch):
    shadow_our_imports(tmp_path)
    monkeypatch.chdir(tmp_path)
    assert play(start(sys.executable, demo.ARGUMENTS), 2).reports
