"""What the learner does next, as a pure function of the training state."""

from dataclasses import dataclass

from playfleet_cluster.training.state import TrainingState


@dataclass(frozen=True, slots=True)
class AddBehavior:
    """Make or restore the networks of a behavior that the learner does not have."""

    name: str


@dataclass(frozen=True, slots=True)
class Fetch:
    """Fetch the fragments of these leases into the learner's buffers."""

    leases: list[int]


@dataclass(frozen=True, slots=True)
class Update:
    """Learn from all the steps of a behavior that are buffered."""

    name: str


@dataclass(frozen=True, slots=True)
class Save:
    """Save a recovery point, and a numbered checkpoint of each behavior that is due for one."""


@dataclass(frozen=True, slots=True)
class SaveAll:
    """Save a numbered checkpoint of every behavior."""


@dataclass(frozen=True, slots=True)
class SaveAtTarget:
    """Save the best policies, and end the run once they are on disk."""


@dataclass(frozen=True, slots=True)
class Finish:
    """Save the last checkpoint, and stop."""


@dataclass(frozen=True, slots=True)
class Wait:
    """Do nothing until the state changes, or until `seconds` have passed."""

    seconds: float | None = None


Action = AddBehavior | Fetch | Update | Save | SaveAll | SaveAtTarget | Finish | Wait


def next_action(state: TrainingState, now: float, writing: bool = False) -> Action:
    """Choose the learner's next action. The order of the tests is their priority.

    While the last checkpoint is still `writing`, learning does not wait for a recovery point.
    """
    if not state.result:
        if state.new_behaviors:
            return AddBehavior(state.new_behaviors[0])
        if state.target_met:
            return SaveAtTarget()
    can_wait = (
        writing
        and not state.result
        and not any(map(state.numbered_checkpoint_due, state.unsaved()))
    )
    if state.save_due(now) and not can_wait:
        return Save()

    # Before a stop or a pause, the last steps are learned although they fill no buffer.
    stopping = state.result is not None and state.ledger.settled
    pausing = state.save_requested and not state.lockstep and not state.pending
    if name := state.update_due(partial=stopping or pausing):
        return Update(name)
    if state.pending and (now >= state.next_fetch_at or state.fetch_is_urgent()):
        return Fetch(state.leases_to_fetch())

    if stopping or (state.finished and not state.interactive):
        return Finish()
    if state.save_requested:
        return SaveAll()
    return Wait(state.next_fetch_at - now if state.pending else None)
