"""One game that a policy plays in this process, an exchange at a time."""

import logging
from collections.abc import Callable
from dataclasses import replace
from itertools import count

import numpy as np

from playfleet.core.engine import Answer, Engine, EngineGone, EngineStatus, Exchange, Parameters
from playfleet.core.engine import ExchangeHandler as Handler
from playfleet.core.lease import EnvConfig, Lease
from playfleet.core.policy import Weights
from playfleet.core.specs import BehaviorSpec
from playfleet.engines.launch import Launch
from playfleet.engines.support.guard import start_engine
from playfleet.rollout.collector import EngineCollector

log = logging.getLogger(__name__)

WAIT_SECONDS = 0.05

WeightsFor = Callable[[BehaviorSpec], Weights]


class Playback:
    """Launches a game, and acts in it as a worker would, without recording any steps."""

    def __init__(self, launch: Launch, weights_for: WeightsFor) -> None:
        self._launch, self._weights_for = launch, weights_for
        self._collector = EngineCollector(0, 0, np.random.default_rng(launch.seed))
        self._specs: dict[str, BehaviorSpec] = {}
        self._weights: dict[str, Weights] = {}
        self._lease_ids = count(1)
        self._shown: set[str] = set()
        self._engine = self._start()

    def advance(self) -> Exchange | None:
        """Answer the last exchange, and return the next, or None if the game is still silent.

        Raises EngineGone.
        """
        config = EnvConfig(self._launch.parameters)
        lease = Lease(next(self._lease_ids), self._weights, {}, WAIT_SECONDS, config)
        result, _ = self._collector.collect(lease)
        for notice in [*result.engine.notices, *(each.message for each in result.incidents)]:
            if notice not in self._shown:
                self._shown.add(notice)
                log.warning("%s", notice)
        if result.restart_reason:
            log.info("The game is restarted %s.", result.restart_reason)
            self._engine = self._start()
            return Exchange([], after_gap=True)
        if result.engine_ended:
            raise EngineGone(result.fatal_incident)
        for spec, _ in result.new_behaviors:
            self._specs[spec.name], self._weights[spec.name] = spec, self._weights_for(spec)
        return self._engine.take()

    def change(self, weights_for: WeightsFor, parameters: Parameters) -> None:
        """Go on with another policy, and with the parameters of its lessons."""
        self._weights = {name: weights_for(spec) for name, spec in self._specs.items()}
        self._launch, self._weights_for = replace(self._launch, parameters=parameters), weights_for

    def close(self) -> None:
        """End the game."""
        self._collector.close()

    def _start(self) -> "_SingleStepping":
        engine = _SingleStepping(start_engine(self._launch))
        self._collector.attach(engine, EnvConfig(self._launch.parameters))
        return engine


class _SingleStepping:
    """Wraps an Engine, so that `play` ends after one exchange and that exchange is kept."""

    _handler: Handler

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._exchange: Exchange | None = None

    def take(self) -> Exchange | None:
        exchange, self._exchange = self._exchange, None
        return exchange

    def play(self, handler: Handler, seconds: float) -> None:
        self._handler = handler
        self._engine.play(self, seconds)

    def observe(self, exchange: Exchange) -> bool:
        self._exchange = exchange
        self._handler.observe(exchange)
        return False

    def act(self) -> Answer:
        return self._handler.act()

    def status(self) -> EngineStatus:
        return self._engine.status()

    def close(self) -> None:
        self._engine.close()
