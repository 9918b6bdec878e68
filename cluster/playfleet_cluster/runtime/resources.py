"""The resources that the actors ask of a cluster, and whether its nodes can offer them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from playfleet.settings.schema import RunSettings

Resources = Mapping[str, float]

_LEARNER_KEYS = "learner_cpus, or pass --torch-device cpu"
_ENGINE_KEYS = "engine_cpus, engine_gpus or engine_resources"


@dataclass(frozen=True, slots=True)
class ResourceRequest:
    """What the learner reserves, and what each engine does."""

    learner: Resources
    engine: Resources

    @classmethod
    def of(cls, settings: RunSettings, machines: Sequence[Resources]) -> "ResourceRequest":
        """Read it from the settings. Without a device, the learner wants a GPU if a node has one.

        A local run reserves nothing: engines mostly wait, and may outnumber the cores.
        """
        fleet, device = settings.fleet_settings, settings.torch_settings.device
        if not fleet.address:
            return cls({}, {})
        on_gpu = device.startswith("cuda") if device else any(m.get("GPU") for m in machines)
        learner = {"CPU": fleet.learner_cpus, "GPU": float(on_gpu)}
        engine = {"CPU": fleet.engine_cpus, "GPU": fleet.engine_gpus, **fleet.engine_resources}
        return cls(*({key: n for key, n in each.items() if n} for each in (learner, engine)))

    def shortfall(self, machines: Sequence[Resources]) -> str | None:
        """Why these machines cannot hold the learner and one engine, if they cannot."""
        for who, needs, keys in (
            ("The learner", self.learner, _LEARNER_KEYS),
            ("An engine", self.engine, _ENGINE_KEYS),
        ):
            if not any(fits(needs, machine) for machine in machines):
                most = {key: max((m.get(key, 0) for m in machines), default=0) for key in needs}
                return (
                    f"{who} needs a node with {describe(needs)}, and the most that any node has "
                    f"is {describe(most)}. Add such a node, or change fleet_settings.{keys}."
                )
        for index, host in enumerate(machines):
            rest = {key: amount - self.learner.get(key, 0) for key, amount in host.items()}
            left = [*machines[:index], rest, *machines[index + 1 :]]
            if fits(self.learner, host) and any(fits(self.engine, machine) for machine in left):
                return None
        return (
            f"Beside the learner's {describe(self.learner)}, no node has an engine's "
            f"{describe(self.engine)}. Add a node, or lower learner_cpus or engine_cpus."
        )

    def refusal(self) -> str:
        """The message for when the autoscaler refuses. It does not say which of the two it was."""
        beside = f", beside the learner's {describe(self.learner)}" if self.learner else ""
        more = f" For the learner, change fleet_settings.{_LEARNER_KEYS}." if self.learner else ""
        return (
            f"An engine needs {describe(self.engine)}{beside}. The nodes have no room for that, "
            "and the autoscaler offers none that have. Add such a kind of node, or change "
            f"fleet_settings.{_ENGINE_KEYS}.{more}"
        )


def fits(needs: Resources, machine: Resources) -> bool:
    """Whether the machine has at least these resources."""
    return all(machine.get(key, 0) >= amount for key, amount in needs.items())


def describe(resources: Resources) -> str:
    """For messages: `2 CPU, 1 GPU`."""
    return ", ".join(f"{amount:g} {key}" for key, amount in resources.items()) or "nothing"
