"""The step ledger: every step is leased, delivered, accepted and learned exactly once.

A pure state machine over Python ints. For each behavior, at all times,

    learned <= accepted <= accepted + in_flight <= limit
"""

from collections.abc import Mapping
from dataclasses import dataclass


@dataclass(slots=True)
class Account:
    """One behavior's step counts."""

    limit: int
    learned: int
    accepted: int  # the learner has these, or has learned them
    in_flight: int = 0  # leased, or delivered and on the way to the learner
    delivered: int = 0  # the latter alone

    @property
    def buffered(self) -> int:
        """The steps that the learner holds and has not yet learned from."""
        return self.accepted - self.learned

    @property
    def finished(self) -> bool:
        """Whether all steps up to the limit are learned."""
        return self.learned >= self.limit

    @property
    def collected(self) -> bool:
        """Whether the learner has been given all steps up to the limit."""
        return self.accepted >= self.limit

    def available_steps(self, window: int) -> int:
        """How many steps may be leased, if at most `window` may be granted and not learned."""
        return max(0, min(self.limit, self.learned + window) - self.accepted - self.in_flight)


class Ledger:
    """Counts each behavior's steps, so that no more than its limit are ever granted.

    A lease's id is never used again, so a late or repeated answer is simply unknown.
    """

    def __init__(self) -> None:
        self.accounts: dict[str, Account] = {}
        self._leased: dict[int, Mapping[str, int]] = {}
        self._delivered: dict[int, Mapping[str, int]] = {}
        self.last_lease_id = 0

    @property
    def settled(self) -> bool:
        """Whether no lease is out, and no fragment is on its way."""
        return not self._leased and not self._delivered

    def open(self, behavior: str, limit: int, learned: int) -> None:
        """Open a behavior's account at the steps that it has learned so far."""
        self.accounts[behavior] = Account(limit, learned, accepted=learned)

    def grant(self, quotas: Mapping[str, int]) -> int:
        """Reserve steps for a new lease, and return its id."""
        for behavior, quota in quotas.items():
            account = self.accounts[behavior]
            if not 0 < quota <= account.available_steps(account.limit):
                raise ValueError(f"A lease of {quota} steps does not fit {behavior}: {account}")
        self.last_lease_id += 1
        self._leased[self.last_lease_id] = dict(quotas)
        self._count_in_flight(quotas, 1)
        return self.last_lease_id

    def extend(self, lease: int, behavior: str, steps: int) -> int:
        """Enlarge a lease for a batch that came whole. Returns how many of its steps fit."""
        if (quotas := self._leased.get(lease)) is None:
            return 0
        account, reserved = self.accounts[behavior], quotas.get(behavior, 0)
        more = min(steps - reserved, account.available_steps(account.limit))
        self._leased[lease] = {**quotas, behavior: reserved + more}
        account.in_flight += more
        return reserved + more

    def deliver(self, lease: int, steps: Mapping[str, int]) -> bool:
        """Release a lease's unused quota. Returns whether it has steps for the learner."""
        quotas = self._leased.get(lease)
        if quotas is None:
            return False
        if any(not 0 <= count <= quotas.get(behavior, 0) for behavior, count in steps.items()):
            raise ValueError(f"Lease {lease} delivered {steps} on quotas of {quotas}")
        self.void(lease)
        if used := {behavior: count for behavior, count in steps.items() if count}:
            self._delivered[lease] = used
            self._count_delivered(used, 1)
        return bool(used)

    def accept(self, lease: int) -> dict[str, int]:
        """Count a lease's steps as buffered. Returns each behavior's count before them."""
        steps = self._delivered.pop(lease, {})
        self._count_delivered(steps, -1)
        before = {behavior: self.accounts[behavior].accepted for behavior in steps}
        for behavior, count in steps.items():
            self.accounts[behavior].accepted += count
        return before

    def void(self, lease: int) -> None:
        """Release all of a lease's steps, because its worker died or its fragment was lost."""
        self._count_in_flight(self._leased.pop(lease, {}), -1)
        self._count_delivered(self._delivered.pop(lease, {}), -1)

    def learn(self, behavior: str, learned: int) -> None:
        """Count all buffered steps as learned. `learned` is the learner's own total."""
        account = self.accounts[behavior]
        if learned != account.accepted:
            raise ValueError(f"The learner counts {learned} steps of {behavior}: {account}")
        account.learned = learned

    def roll_back(self, learned: Mapping[str, int]) -> None:
        """Go back to a checkpoint's counts, and void every lease and fragment."""
        self._leased.clear()
        self._delivered.clear()
        for behavior, account in self.accounts.items():
            self.open(behavior, account.limit, learned.get(behavior, 0))

    def _count_delivered(self, steps: Mapping[str, int], sign: int) -> None:
        self._count_in_flight(steps, sign)
        for behavior, count in steps.items():
            self.accounts[behavior].delivered += sign * count

    def _count_in_flight(self, steps: Mapping[str, int], sign: int) -> None:
        for behavior, count in steps.items():
            self.accounts[behavior].in_flight += sign * count
