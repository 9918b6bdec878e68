"""Environments that the worker steps itself, which makes a small one three times as fast."""

from playfleet.core.engine import Answer, Exchange
from playfleet.core.specs import BehaviorSpec
from playfleet.engines.gym.env_group import EnvGroup
from playfleet.engines.gym.env_spec import EnvSpec, as_exchange
from playfleet.engines.gym.making import make_group
from playfleet.engines.notices import Notices
from playfleet.engines.support.images import warn_of_unused_layouts


class InProcessGame:
    """A `stepping.Game` inside the worker. A segfault or a hang in it takes the worker too."""

    longest_pause: float | None = None

    def __init__(self, env_spec: EnvSpec, notices: Notices) -> None:
        self._env_spec, self._notices = env_spec, notices
        self._group: EnvGroup | None = None
        self._specs: list[BehaviorSpec] = []
        self._answer = Answer([])

    def receive(self) -> Exchange:
        """Apply the last answer, and return the result. The first call makes the environments."""
        if self._group:
            batches = self._group.apply(self._answer)
            for notice in self._group.notices.take():
                self._notices.add(notice)
            return as_exchange(batches, self._specs, self._group.take_pictures())
        self._group = make_group(self._env_spec)
        batches, self._specs = self._group.reset(), self._group.specs()
        layouts = self._env_spec.settings.fleet_settings.image_layouts
        warn_of_unused_layouts(layouts, self._specs, self._notices)
        return as_exchange(batches, self._specs, self._group.take_pictures())

    def send(self, answer: Answer) -> None:
        """Keep the answer for the next `receive`, which does the stepping."""
        self._answer = answer

    def close(self) -> None:
        """Close the environments, if they have been made. Idempotent."""
        group, self._group = self._group, None
        if group:
            group.close()
