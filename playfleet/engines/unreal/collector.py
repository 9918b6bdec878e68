"""The collector for Learning Agents. A lease answers the last batch, and waits for the next."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from time import perf_counter

from playfleet.core.arrays import Bools
from playfleet.core.engine import EngineGone, EngineState, EngineStatus
from playfleet.core.errors import PlayfleetError
from playfleet.core.fragment import Batch
from playfleet.core.incident import Incident, Kind
from playfleet.core.lease import EnvConfig, FragmentInfo, Lease, RolloutResult
from playfleet.core.policy import Weights
from playfleet.core.specs import BehaviorSpec
from playfleet.engines.unreal.batches import PlayedBatch, non_finite_episodes, to_fragment
from playfleet.engines.unreal.game import UnrealGame
from playfleet.policy.unreal.snapshot import split

STREAMS_PER_WORKER = 2**40


@dataclass(slots=True)
class _Session:
    spec: BehaviorSpec
    joined_late: bool | None = None  # its initial weights differ from the run's
    awaits_answer: bool = False
    reported: set[Kind] = field(default_factory=set)


class UnrealCollector:
    """A `BatchCollector` that passes weights to the game, and its batches to the learner."""

    def __init__(self, index: int, serial: int) -> None:
        self._index, self._streams = index, serial * STREAMS_PER_WORKER
        self._game: UnrealGame | None = None
        self._session: _Session | None = None
        self._epoch = 0  # of the lease that the batch under way began with
        self._idle_since = perf_counter()

    def attach(self, game: UnrealGame, env_config: EnvConfig) -> None:
        """Take over a game that has just been started."""
        self._game, self._session, self._epoch = game, None, env_config.epoch

    def collect(self, lease: Lease[Weights]) -> tuple[RolloutResult, dict[str, Batch]]:
        """Send the lease's weights if the game awaits them, and wait for a batch."""
        started = perf_counter()
        result, batches = RolloutResult(EngineStatus(EngineState.DOWN)), {}
        try:
            if self._game:
                batches = self._serve(self._game, lease, result)
                result.engine = self._game.status()
        except EngineGone as gone:
            result.fatal_incident = gone.incident
            self.close()
        except BaseException:
            self.close()  # so that its shared memory is removed before the worker exits
            raise
        result.engine_ended = self._game is None
        result.times.waiting, self._idle_since = started - self._idle_since, perf_counter()
        result.times.game = self._idle_since - started
        return result, batches

    def finish(self, weights: Mapping[str, Weights]) -> None:
        """Send the final weights, and tell the game that training is complete."""
        if self._game and weights:
            self._game.finish(*weights.values())

    def close(self) -> None:
        """End the game. Idempotent."""
        game, self._game = self._game, None
        if game:
            game.close()

    def _serve(
        self, game: UnrealGame, lease: Lease[Weights], result: RolloutResult
    ) -> dict[str, Batch]:
        if session := self._session:
            if (weights := lease.weights.get(session.spec.name)) is None:
                return {}
            if session.joined_late is None:
                assert session.spec.own
                _check_fit(session.spec.own.networks, weights)
                session.joined_late = weights.graph != session.spec.own.networks
            if session.awaits_answer:
                session.awaits_answer, self._epoch = False, lease.env_config.epoch
                game.answer(weights)
        event = game.listen(lease.seconds)
        if isinstance(event, BehaviorSpec):
            self._session = _Session(event)
            result.new_behaviors.append((event, 0))
        elif event and session:
            session.awaits_answer = True
            # A session's first batch is not played by the policy under evaluation.
            warming_up = lease.evaluating and event.version is None
            if session.spec.name in lease.quotas and not warming_up:
                return self._add_batch(game, session, event, result)
        return {}

    def _add_batch(
        self, game: UnrealGame, session: _Session, played: PlayedBatch, result: RolloutResult
    ) -> dict[str, Batch]:
        kept = self._filter_episodes(game, session, played, result)
        if not kept.any():
            return {}
        fragment, episodes = to_fragment(played, kept, self._streams)
        self._streams += len(kept)
        if played.version is None and session.joined_late:
            episodes = []  # their returns say nothing about the run's policy
        info = FragmentInfo(len(fragment), episodes, agents=0, epoch=self._epoch)
        result.fragment_infos[session.spec.name] = info
        return {session.spec.name: Batch(fragment, played.graph)}

    def _filter_episodes(
        self, game: UnrealGame, session: _Session, played: PlayedBatch, result: RolloutResult
    ) -> Bools:
        """Mark the episodes to keep. A session's first NaN of each kind is an incident."""
        kept: Bools = played.experience["EpisodeLengths"] > 0
        for kind, bad in non_finite_episodes(played.experience).items():
            if not bad.any():
                continue
            kept &= ~bad
            result.discarded[kind] = int(bad.sum())
            what = "rewards" if kind is Kind.BAD_REWARD else "observations, actions or memory"
            fault = f"sent NaN or infinity in the {what} of {bad.sum()} of {len(bad)} episodes"
            if not kept.any():
                game.watch.fail(kind, f"{fault}, which leaves nothing of its batch.")
            if kind not in session.reported:
                session.reported.add(kind)
                message = f"Engine {self._index} {fault}, so those were discarded."
                result.incidents.append(Incident(kind, message))
        return kept


def _check_fit(networks: bytes, weights: Weights) -> None:
    """Raise PlayfleetError if the networks' sizes differ, which would corrupt the stream."""
    game, model = ([len(n) for n in split(each)] for each in (networks, weights.graph))
    if game != model:
        raise PlayfleetError(
            f"{weights.spec.name}: the game's networks have {game} bytes, and the model's {model}. "
            "Use the build that the model was trained with."
        )
