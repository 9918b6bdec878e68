"""Decides which workers get the next leases, and how large these are."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from playfleet.core.specs import BehaviorSpec

LEASE_SECONDS = 0.4  # a Ray call costs a few milliseconds, so this keeps Ray near 2% of a core
LEASES_A_SECOND = 500  # in all; half of what `python -m bench ceiling` finds for one core
MIN_LEASE_RATIO, MAX_LEASE_RATIO = 0.125, 1.25  # to `lease_seconds`; shorter ones measure badly
QUEUE_DEPTH = 2  # the next lease waits at the worker while it works on this one
FIRST_QUOTA = 256
LEASE_BYTES = 2**23  # of observations, at most; a worker holds several copies as it ends a lease
_SHORTEST_PAUSE = 0.005  # a timer would oversleep a shorter one
ROUND_EXCHANGES = 1024  # in place of a deadline, for a quota whose agents are rare or gone


def lease_seconds(workers: int) -> float:
    """How long a lease should take. Longer in a large fleet, to keep Ray's calls cheap."""
    return max(_affordable_seconds(workers), min(workers / 16, 1.0))


def _affordable_seconds(workers: int) -> float:
    return max(LEASE_SECONDS, round_seconds(workers))


def deadline(workers: int) -> float:
    """The seconds after which a lease ends, even if its quota is not filled."""
    return 1.5 * lease_seconds(workers)


def round_seconds(workers: int) -> float:
    """The least time in which every worker can be given a lease.

    Whatever visits every worker is paced by it, so that its cost for each lease is constant.
    """
    return workers / LEASES_A_SECOND


def planning_pause(workers: int) -> float:
    """The least seconds between two plans. Meanwhile the workers have their queued leases."""
    pause = round_seconds(workers) / 10
    return pause if pause >= _SHORTEST_PAUSE else 0.0


@dataclass(slots=True)
class Throughput:
    """One worker's measured speed, and the leases that it has out."""

    behaviors: set[str] = field(default_factory=set)
    rates: dict[str, float] = field(default_factory=dict)  # steps for each second of play
    agents: dict[str, int] = field(default_factory=dict)
    most_steps: dict[str, int] = field(default_factory=dict)  # that fit LEASE_BYTES
    leases: int = 0  # out now
    last_lease: int = 0
    depth: int = QUEUE_DEPTH
    _unmeasured: dict[str, tuple[int, float]] = field(default_factory=dict)  # steps and seconds

    def register_behavior(self, spec: BehaviorSpec) -> None:
        """Add a behavior that the worker plays.

        A game that runs the policy itself gets a queue depth of 1, because each lease starts a
        whole batch.
        """
        self.behaviors.add(spec.name)
        if spec.own:
            self.depth = 1
        elif size := sum(math.prod(s.shape) * np.dtype(s.dtype).itemsize for s in spec.sensors):
            self.most_steps[spec.name] = max(LEASE_BYTES // size, 1)

    def measure(self, behavior: str, steps: int, agents: int, seconds: float) -> None:
        """Average in a lease's speed.

        A very short lease was filled from the last one's surplus steps, so it counts with the next.
        """
        if agents:
            self.agents[behavior] = agents
        earlier_steps, earlier_seconds = self._unmeasured.pop(behavior, (0, 0.0))
        steps, seconds = steps + earlier_steps, seconds + earlier_seconds
        if seconds < MIN_LEASE_RATIO * LEASE_SECONDS and behavior in self.rates:
            self._unmeasured[behavior] = steps, seconds
            return
        rate = steps / max(seconds, 1e-6)
        weight = min(1.0, seconds / LEASE_SECONDS)
        self.rates[behavior] = (1 - weight) * self.rates.get(behavior, rate) + weight * rate

    def target_quota(self, behavior: str, seconds: float) -> int:
        """The steps that this worker takes in `seconds`, and at least one for each agent."""
        steps = self.rates[behavior] * seconds if behavior in self.rates else FIRST_QUOTA
        steps = min(steps, self.most_steps.get(behavior, steps))
        return max(math.ceil(steps), self.agents.get(behavior, 1))


def plan(
    throughputs: Sequence[Throughput], available: Mapping[str, int], update_sizes: Mapping[str, int]
) -> Iterator[tuple[int, dict[str, int]]]:
    """Yield the leases to grant now, as (position in `throughputs`, quotas).

    `available` has the behaviors that still want steps. A worker plays all of its behaviors at
    once, so it needs steps in each. Each idle worker gets one lease. Second leases are then queued,
    first at the workers that were busy already. Ties go to the longest wait.
    """
    available, sizes = (
        dict(available),
        {name: _sizes(throughputs, name, update_sizes[name]) for name in available},
    )
    queue = sorted(range(len(throughputs)), key=lambda position: throughputs[position].last_lease)

    def rest_of_update(name: str) -> int:
        """The steps left before the next update. No lease crosses that boundary."""
        return available[name] % update_sizes[name] or available[name]

    for depth in range(QUEUE_DEPTH):
        for position in sorted(queue, key=lambda position: -throughputs[position].leases):
            throughput = throughputs[position]
            if throughput.leases > depth or depth >= throughput.depth:
                continue
            quotas = {
                name: min(sizes[name][position], rest_of_update(name))
                for name in throughput.behaviors & available.keys()
            }
            if all(quotas.values()):
                for name, quota in quotas.items():
                    available[name] -= quota
                yield position, quotas


def _sizes(throughputs: Sequence[Throughput], behavior: str, update: int) -> list[int]:
    """Each worker's quota, such that the same number of leases for everyone makes one update.

    Otherwise the last steps would be queued at some workers while the others stood idle.
    """
    seconds = lease_seconds(len(throughputs))
    wanted = [
        throughput.target_quota(behavior, seconds) * (behavior in throughput.behaviors)
        for throughput in throughputs
    ]
    total = max(sum(wanted), 1)
    if update < MIN_LEASE_RATIO * total:
        return [min(steps, -(-update // len(throughputs))) for steps in wanted]
    leases = math.ceil(update / total / MAX_LEASE_RATIO)
    # With one lease for each update, all available steps are handed out at once. With two, half
    # go to whoever is ready, so an engine that turns slow holds less and delays no update.
    if update / total * seconds >= 2 * _affordable_seconds(len(throughputs)):
        leases = max(leases, 2)
    return [-(-steps * update // (total * leases)) for steps in wanted]


def plan_round(
    throughputs: Sequence[Throughput], available: Mapping[str, int], update_sizes: Mapping[str, int]
) -> list[tuple[int, dict[str, int]]]:
    """`plan` for a reproducible run: equal shares of one update, whatever the workers' speeds."""
    quotas: list[dict[str, int]] = [{} for _ in throughputs]
    for name in sorted(available):
        players = [
            position
            for position, throughput in enumerate(throughputs)
            if name in throughput.behaviors
        ]
        for rank, position in enumerate(players):
            share, rest = divmod(min(available[name], update_sizes[name]), len(players))
            quotas[position][name] = share + (rank < rest)
    leases = [(position, each) for position, each in enumerate(quotas) if all(each.values())]
    # A lease without quota is granted only beside one that has some, or to find new behaviors.
    return leases if any(each for _, each in leases) or not any(quotas) else []
