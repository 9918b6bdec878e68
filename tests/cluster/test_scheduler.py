"""The real `plan` with a fleet and a learner in simulated time."""

import heapq
import itertools
from collections import deque
from random import Random

import pytest

from playfleet.core.specs import ActionSpec, BehaviorSpec, SensorSpec
from playfleet_cluster.workers.scheduler import Throughput, deadline, plan

LEARNER = -1


class Fleet:
    """Its games fill a buffer in `fill` seconds, and an update takes half of that."""

    def __init__(self, rates, fill):
        self.rates, self.fill, self.buffer = rates, fill, int(sum(rates) * fill)
        self.paces, self.queues = [Throughput({"a"}) for _ in rates], [deque() for _ in rates]
        self.events, self.ids, self.random = [], itertools.count(1), Random(0)
        self.arrived, self.learning = deque(), False
        self.now = self.delivered = self.learned = 0

    def busy_share(self, seconds):
        while self.now < seconds:
            self._grant()
            self._update()
            self.now, _, who, steps, took = heapq.heappop(self.events)
            if who == LEARNER:
                self.learned, self.learning = self.learned + steps, False
            else:
                self._deliver(who, steps, took)
        return self.delivered / self.now / sum(self.rates)

    def _grant(self):
        room = self.learned + 2 * self.buffer - self.delivered - sum(map(sum, self.queues))
        for who, quotas in list(plan(self.paces, {"a": room}, {"a": self.buffer})):
            self.queues[who].append(quotas["a"])
            self.paces[who].leases += 1
            self.paces[who].last_lease = next(self.ids)
            if len(self.queues[who]) == 1:
                self._play(who)

    def _play(self, who):
        rate = self.rates[who] * self.random.uniform(0.95, 1.05)
        took = min(self.queues[who][0] / rate, deadline(len(self.rates)))
        self._after(took, who, round(took * rate))

    def _deliver(self, who, steps, took):
        self.queues[who].popleft()
        self.delivered += steps
        self.arrived.append(steps)
        self.paces[who].leases -= 1
        self.paces[who].measure("a", steps, 12, took)
        if self.queues[who]:
            self._play(who)

    def _update(self):
        if not self.learning and sum(self.arrived) >= self.buffer:
            held, self.learning = 0, True
            while held < self.buffer:
                held += self.arrived.popleft()
            self._after(self.fill / 2, LEARNER, held)

    def _after(self, seconds, who, steps):
        heapq.heappush(self.events, (self.now + seconds, next(self.ids), who, steps, seconds))


@pytest.mark.parametrize("fill", [0.3, 0.6, 1, 1.3, 1.6, 4])
@pytest.mark.parametrize(
    "rates",
    [[400] * 16, [40] + [400] * 15, list(range(280, 520, 15)), [400, 440]],
    ids=["alike", "one slow", "unlike", "two"],
)
def test_games_hardly_wait_for_a_learner_that_keeps_up(rates, fill):
    assert Fleet(rates, fill).busy_share(seconds=100) > 0.95


@pytest.mark.parametrize(
    ("side", "agents", "quota"), [(8, 1, 4000), (128, 1, 128), (128, 200, 200)]
)
def test_a_lease_holds_8_mb_of_images_at_most_but_a_step_of_each_agent(side, agents, quota):
    throughput, camera = Throughput(), SensorSpec("", (4, side, side), "uint8")
    throughput.register_behavior(BehaviorSpec("a", (camera,), ActionSpec(1)))
    throughput.measure("a", 10_000, agents, seconds=1)
    assert throughput.target_quota("a", 0.4) == quota


def test_leases_smaller_than_an_exchange_give_the_games_true_speed():
    throughput, rates = Throughput(), []
    for seconds in [1, 0, 0] * 3:  # an exchange of 12 agents takes 1 s, and fills three leases
        throughput.measure("a", 4, 12, seconds)
        rates.append(throughput.rates["a"])
    assert rates[3:] == [12] * 6


class Fitful(Fleet):
    """Its first game is ten times slower for 13 s in every 26."""

    others = 0

    def _play(self, who):
        self.rates[0] = self.rates[1] / (10 if self.now // 13 % 2 else 1)
        super()._play(who)

    def _deliver(self, who, steps, took):
        self.others += steps if who else 0
        super()._deliver(who, steps, took)


@pytest.mark.parametrize("fill", [0.9, 1.2, 2])
@pytest.mark.parametrize("engines", [16, 40])
def test_an_engine_that_turns_slow_costs_the_others_nothing(engines, fill):
    fleet = Fitful([400] * engines, fill)
    fleet.busy_share(seconds=200)
    assert fleet.others / fleet.now / (400 * (engines - 1)) > 0.99
