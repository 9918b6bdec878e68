"""Environments that the worker steps itself, which makes a small one three times as fast."""

from playfleet.core.engine import Answer, Exchange
from playfleet.core.specs import BehaviorSpec
from playfleet.engines.gym.env_group import EnvGroup
from playfleet.engines.gym.env_spec import EnvSpec, as_exchange
from playfleet.engines.gym.making import make_world
from playfleet.engines.notices import Notices
from playfleet.engines.support.images import name_unused_layouts


class InProcessGame:
    """An exception is this engine's incident. A segfault or a hang costs the worker."""

    longest_pause: float | None = None

    def __init__(self, orders: EnvSpec, notices: Notices) -> None:
        self._orders, self._notices = orders, notices
        self._world: EnvGroup | None = None
        self._specs: list[BehaviorSpec] = []
        self._answer = Answer([])

    def receive(self) -> Exchange:
        if self._world:
            return as_exchange(self._world.obey(self._answer), self._specs)
        self._world = make_world(self._orders)
        told, self._specs = self._world.reset(), self._world.specs()
        layouts = self._orders.settings.fleet_settings.image_layouts
        name_unused_layouts(layouts, self._specs, self._notices)
        return as_exchange(told, self._specs)

    def send(self, answer: Answer) -> None:
        self._answer = answer

    def close(self) -> None:
        world, self._world = self._world, None
        if world:
            world.close()
