from ray.util.metrics import Gauge

from playfleet.runs.summary import BehaviorSummary, Summary
from playfleet_cluster.reporting.prometheus import PrometheusMetrics


def test_labels_with_accents_reach_ray_which_takes_only_ascii(monkeypatch):
    labels, real = [], Gauge.set
    monkeypatch.setattr(Gauge, "set", lambda *call: (real(*call), labels.append(call[2])))
    summary = Summary(behaviors={"Bär": BehaviorSummary(steps=1, max_steps=2)})
    PrometheusMetrics("été 1/lr=0.1").publish(summary, {})
    assert labels[0] == {"run": "%C3%A9t%C3%A9 1/lr=0.1", "behavior": "B%C3%A4r"}
