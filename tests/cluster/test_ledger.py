import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    precondition,
    rule,
)

from playfleet_cluster.training.ledger import Ledger

NAMES = ("a", "b")
STARTS = st.sampled_from([0, 2**31 - 40, 2**32 - 40, 2**53 - 40, 2**62 - 40])


class Fleet(RuleBasedStateMachine):
    """A plain model beside the ledger: the learner counts the rows that it is really given."""

    @initialize(
        starts=st.tuples(STARTS, STARTS), left=st.integers(1, 150), window=st.integers(1, 60)
    )
    def open(self, starts, left, window):
        self.ledger, self.window = Ledger(), window
        self.learned = dict(zip(NAMES, starts, strict=True))
        self.limits = {name: start + left for name, start in self.learned.items()}
        self.held = dict.fromkeys(NAMES, 0)
        self.saved = dict(self.learned)
        self.out, self.delivered, self.ever = {}, {}, []
        for name in NAMES:
            self.ledger.open(name, self.limits[name], self.learned[name])

    @rule(wanted=st.integers(1, 40))
    def grant(self, wanted):
        rooms = {name: a.available_steps(self.window) for name, a in self.ledger.accounts.items()}
        quotas = {name: min(wanted, room) for name, room in rooms.items() if room}
        lease = self.ledger.grant(quotas)
        assert lease not in self.ever
        self.out[lease] = quotas
        self.ever.append(lease)

    @precondition(lambda self: self.ever)
    @rule(back=st.integers(0, 5), share=st.sampled_from([0, 0.4, 1]))
    def deliver_perhaps_again_or_too_late(self, back, share):
        lease = self._recent(back)
        quotas = self.out.pop(lease, None)
        claimed = {"a": 9} if quotas is None else quotas
        steps = {name: round(share * quota) for name, quota in claimed.items()}
        counts = quotas is not None and any(steps.values())
        assert self.ledger.deliver(lease, steps) == counts
        if counts:
            self.delivered[lease] = steps

    @precondition(lambda self: self.ever)
    @rule(back=st.integers(0, 5))
    def accept_perhaps_again(self, back):
        lease = self._recent(back)
        steps = {name: count for name, count in self.delivered.pop(lease, {}).items() if count}
        assert self.ledger.accept(lease) == {n: self.learned[n] + self.held[n] for n in steps}
        for name, count in steps.items():
            self.held[name] += count

    @precondition(lambda self: self.ever)
    @rule(back=st.integers(0, 5))
    def lose_a_worker_or_a_fragment(self, back):
        lease = self._recent(back)
        self.ledger.void(lease)
        self.out.pop(lease, None)
        self.delivered.pop(lease, None)

    @rule(name=st.sampled_from(NAMES))
    def learn(self, name):
        self.learned[name] += self.held[name]
        self.held[name] = 0
        self.ledger.learn(name, self.learned[name])

    @rule()
    def checkpoint(self):
        self.saved = dict(self.learned)

    @rule()
    def lose_the_learner(self):
        self.ledger.roll_back(self.saved)
        self.learned, self.held = dict(self.saved), dict.fromkeys(NAMES, 0)
        self.out, self.delivered = {}, {}

    @invariant()
    def nothing_is_promised_beyond_the_limit_or_the_window(self):
        assert self.ledger.settled == (not self.out and not self.delivered)
        for name, account in self.ledger.accounts.items():
            under_way = sum(s.get(name, 0) for s in [*self.out.values(), *self.delivered.values()])
            assert (account.learned, account.buffered) == (self.learned[name], self.held[name])
            assert account.in_flight == under_way
            assert self.held[name] + under_way <= self.window
            assert self.learned[name] + self.held[name] + under_way <= self.limits[name]

    def teardown(self):
        """Whatever has happened, a healthy fleet then ends at exactly the limit."""
        if not hasattr(self, "ledger"):
            return
        for lease in self.ever:
            self.ledger.void(lease)
        self.out, self.delivered = {}, {}
        for _ in range(151):
            self.grant(40)
            self.deliver_perhaps_again_or_too_late(0, 1)
            self.accept_perhaps_again(0)
            for name in NAMES:
                self.learn(name)
        assert self.learned == self.limits
        assert all(account.finished for account in self.ledger.accounts.values())

    def _recent(self, back):
        return self.ever[-1 - back % len(self.ever)]


TestFleet = Fleet.TestCase
TestFleet.settings = settings(
    max_examples=120, stateful_step_count=60, derandomize=True, deadline=None
)


def test_counts_that_cannot_be_true_are_refused():
    ledger = Ledger()
    ledger.open("a", limit=10, learned=0)
    with pytest.raises(ValueError, match="does not fit"):
        ledger.grant({"a": 11})
    lease = ledger.grant({"a": 4})
    with pytest.raises(ValueError, match="delivered"):
        ledger.deliver(lease, {"a": 5})
    with pytest.raises(ValueError, match="learner counts"):
        ledger.learn("a", 4)
