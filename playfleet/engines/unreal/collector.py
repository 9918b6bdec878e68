"""Turns leases into whole batches. A lease answers the last batch, and waits for the next."""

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
from playfleet.engines.unreal.batches import Played, arrange, spoiled
from playfleet.engines.unreal.game import UnrealGame
from playfleet.policy.unreal.snapshot import split

STREAMS_FOR_EACH_WORKER = 2**40


@dataclass(slots=True)
class _Session:
    spec: BehaviorSpec
    late: bool | None = None  # it joined a run whose weights are not its own
    awaits_answer: bool = False
    reported: set[Kind] = field(default_factory=set)


class UnrealCollector:
    def __init__(self, index: int, serial: int) -> None:
        self._index, self._streams = index, serial * STREAMS_FOR_EACH_WORKER
        self._game: UnrealGame | None = None
        self._session: _Session | None = None
        self._epoch = 0  # of the lease that the batch under way began with
        self._idle_since = perf_counter()

    def attach(self, game: UnrealGame, lesson: EnvConfig) -> None:
        self._game, self._session, self._epoch = game, None, lesson.epoch

    def collect(self, lease: Lease[Weights]) -> tuple[RolloutResult, dict[str, Batch]]:
        started = perf_counter()
        receipt, batches = RolloutResult(EngineStatus(EngineState.DOWN)), {}
        try:
            if self._game:
                batches = self._serve(self._game, lease, receipt)
                receipt.engine = self._game.status()
        except EngineGone as gone:
            receipt.fatal_incident = gone.incident
            self.close()
        except BaseException:
            self.close()  # while its segments can still be removed in peace
            raise
        receipt.engine_ended = self._game is None
        receipt.times.waiting, self._idle_since = started - self._idle_since, perf_counter()
        receipt.times.game = self._idle_since - started
        return receipt, batches

    def finish(self, weights: Mapping[str, Weights]) -> None:
        if self._game and weights:
            self._game.finish(*weights.values())

    def close(self) -> None:
        game, self._game = self._game, None
        if game:
            game.close()

    def _serve(
        self, game: UnrealGame, lease: Lease[Weights], receipt: RolloutResult
    ) -> dict[str, Batch]:
        if session := self._session:
            if (weights := lease.weights.get(session.spec.name)) is None:
                return {}
            if session.late is None:
                assert session.spec.own
                _check_fit(session.spec.own.networks, weights)
                session.late = weights.graph != session.spec.own.networks
            if session.awaits_answer:
                session.awaits_answer, self._epoch = False, lease.env_config.epoch
                game.answer(weights)
        news = game.listen(lease.seconds)
        if isinstance(news, BehaviorSpec):
            self._session = _Session(news)
            receipt.new_behaviors.append((news, 0))
        elif news and session:
            session.awaits_answer = True
            warming_up = (
                lease.evaluating and news.version is None
            )  # not the policy under evaluation
            if session.spec.name in lease.quotas and not warming_up:
                return self._deliver(game, session, news, receipt)
        return {}

    def _deliver(
        self, game: UnrealGame, session: _Session, played: Played, receipt: RolloutResult
    ) -> dict[str, Batch]:
        kept = self._screen(game, session, played, receipt)
        if not kept.any():
            return {}
        fragment, episodes = arrange(played, kept, self._streams)
        self._streams += len(kept)
        if played.version is None and session.late:
            episodes = []  # their returns say nothing about the run's policy
        delivery = FragmentInfo(len(fragment), episodes, agents=0, epoch=self._epoch)
        receipt.fragment_infos[session.spec.name] = delivery
        return {session.spec.name: Batch(fragment, played.graph)}

    def _screen(
        self, game: UnrealGame, session: _Session, played: Played, receipt: RolloutResult
    ) -> Bools:
        """Which episodes to keep. A session's first fault of each kind is an incident."""
        kept: Bools = played.experience["EpisodeLengths"] > 0
        for kind, bad in spoiled(played.experience).items():
            if not bad.any():
                continue
            kept &= ~bad
            receipt.discarded[kind] = int(bad.sum())
            what = "rewards" if kind is Kind.BAD_REWARD else "observations, actions or memory"
            fault = f"sent NaN or infinity in the {what} of {bad.sum()} of {len(bad)} episodes"
            if not kept.any():
                game.watch.fail(kind, f"{fault}, which leaves nothing of its batch.")
            if kind not in session.reported:
                session.reported.add(kind)
                message = f"Engine {self._index} {fault}, so those were discarded."
                receipt.incidents.append(Incident(kind, message))
        return kept


def _check_fit(networks: bytes, weights: Weights) -> None:
    """The engine would take networks of other sizes for a broken stream."""
    game, model = ([len(n) for n in split(each)] for each in (networks, weights.graph))
    if game != model:
        raise PlayfleetError(
            f"{weights.spec.name}: the game's networks have {game} bytes, and the model's {model}. "
            "Use the build that the model was trained with."
        )
