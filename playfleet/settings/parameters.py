"""Environment parameters: constants, samplers and curricula."""

from difflib import get_close_matches
from typing import Annotated, Any, Literal

from pydantic import Field, SerializeAsAny, ValidationInfo, field_validator, model_validator

from playfleet.settings.values import (
    AnyCase,
    Block,
    Flag,
    Name,
    SizeOrUnset,
    SizeOrZero,
    refusal,
    setting,
)

FLOAT32_MAX = 3.4e38
OWN_MEASURES = ("reward", "progress")  # ML-Agents'; any other names a statistic

Number = Annotated[float, Field(ge=-FLOAT32_MAX, le=FLOAT32_MAX)]
"""The game receives parameters as float32."""


class SamplerParameters(Block):
    """The base of each sampler type's `sampler_parameters` block."""

    seed: SizeOrUnset = setting(-1, "Seeds the game's sampler; -1 derives it from the run's seed.")

    def numbers(self) -> tuple[float, ...]:
        """Return the arguments in the order in which the game takes them."""
        return tuple(value for key, value in self if key != "seed")


class Constant(SamplerParameters):
    """A sampler that always gives one value."""

    value: Number = setting(0.0, "The value. `true` and `false` stand for 1 and 0.")

    @field_validator("value", mode="before")
    @classmethod
    def _switch(cls, value: Any) -> Any:
        return {"true": 1, "false": 0}.get(str(value).lower(), value)


class Uniform(SamplerParameters):
    """A uniform distribution over one interval."""

    min_value: Number = setting(0.0, "The lowest value.")
    max_value: Number = setting(1.0, "The highest value.")

    @model_validator(mode="after")
    def _ordered(self) -> "Uniform":
        if self.min_value > self.max_value:
            raise refusal(f"{self.min_value} is above max_value, {self.max_value}.", "min_value")
        return self


class GaussianParameters(SamplerParameters):
    """A normal distribution."""

    mean: Number = setting(1.0, "The mean.")
    st_dev: Number = setting(1.0, "The standard deviation.")


class MultiRange(SamplerParameters):
    """A uniform distribution over several intervals."""

    intervals: list[tuple[Number, Number]] = setting(
        [(0.0, 1.0)], "`[min, max]` pairs, chosen in proportion to their lengths.", min_length=1
    )

    def numbers(self) -> tuple[float, ...]:
        """Return the bounds as (min, max, min, max, ...)."""
        return tuple(bound for interval in self.intervals for bound in interval)

    @model_validator(mode="after")
    def _ordered(self) -> "MultiRange":
        for index, (low, high) in enumerate(self.intervals):
            if low > high:
                raise refusal(f"{low} is above {high}. Write [min, max].", "intervals", index)
        return self


DISTRIBUTIONS: dict[str, type[SamplerParameters]] = {
    "constant": Constant,
    "uniform": Uniform,
    "gaussian": GaussianParameters,
    "multirangeuniform": MultiRange,
}


class SamplerSettings(Block):
    """A sampler's type and parameters. A plain number is short for a constant sampler."""

    sampler_type: Annotated[
        Literal["constant", "uniform", "gaussian", "multirangeuniform"], AnyCase
    ] = setting(..., "What the game draws from, at each read.")
    sampler_parameters: SerializeAsAny[SamplerParameters] = setting(..., "The sampler's own keys.")

    @model_validator(mode="before")
    @classmethod
    def _from_number(cls, value: Any) -> Any:
        if isinstance(value, dict | SamplerSettings):
            return value
        return {"sampler_type": "constant", "sampler_parameters": {"value": value}}

    @field_validator("sampler_parameters", mode="wrap")
    @classmethod
    def _by_type(cls, value: Any, _base: Any, info: ValidationInfo) -> SamplerParameters:
        if "sampler_type" not in info.data:
            return SamplerParameters()  # Stands in while the type's own error is reported.
        return DISTRIBUTIONS[info.data["sampler_type"]].model_validate(value)


class CompletionCriteria(Block):
    """The condition on which a curriculum moves to its next lesson."""

    behavior: Name = setting(..., "Whose measure is watched.")
    measure: Name = setting(
        "reward",
        "`reward`: the mean return of recent episodes. `progress`: steps / `max_steps`. "
        "Or any statistic, such as `is_success`, `group_reward` or `elo`.",
    )
    min_lesson_length: SizeOrZero = setting(0, "Episodes needed since the last change of lesson.")
    signal_smoothing: Flag = setting(True, "Blend the measure with a quarter of its last value.")
    threshold: float = setting(0.0, "The lesson ends when the measure is above this.")
    require_reset: Flag = setting(False, "Start all episodes anew when the lesson ends.")

    @field_validator("measure")
    @classmethod
    def _no_misspelling(cls, measure: str) -> str:
        """Any other name is taken for a statistic's, which only the game can tell."""
        name = measure.lower()
        if name in OWN_MEASURES:
            return name
        near = get_close_matches(name, OWN_MEASURES, n=1, cutoff=0.82)
        if near and abs(len(name) - len(near[0])) < 2 and not name.startswith("-"):
            raise refusal(f"Did you mean '{near[0]}'? For a key of info, write 'Info/{measure}'.")
        return measure

    @model_validator(mode="after")
    def _progress_is_a_fraction(self) -> "CompletionCriteria":
        if self.measure == "progress" and not 0 <= self.threshold <= 1:
            message = f"Progress runs from 0 to 1, so it never passes {self.threshold}."
            raise refusal(message, "threshold")
        return self


class Lesson(Block):
    """One stage of a curriculum: a parameter's value, and when the stage ends."""

    name: str = setting(..., "Shown when the lesson begins.")
    value: SamplerSettings = setting(..., "A number or a sampler.")
    completion_criteria: CompletionCriteria | None = setting(
        None, "When the next lesson begins. Required, except on the last, where it is ignored."
    )


class ParameterSettings(Block):
    """One environment parameter, always in the form of a curriculum."""

    curriculum: list[Lesson] = setting(..., "The lessons, in order.", min_length=1)

    @field_validator("curriculum")
    @classmethod
    def _chained(cls, lessons: list[Lesson]) -> list[Lesson]:
        for index, lesson in enumerate(lessons[:-1]):
            if lesson.completion_criteria is None:
                message = f"Lesson '{lesson.name}' would never end. Give it completion_criteria."
                raise refusal(message, index)
        return lessons


def as_curriculum(name: str, value: Any) -> Any:
    """Expand a number or a sampler into a curriculum of one lesson."""
    is_block = isinstance(value, dict | ParameterSettings)
    if is_block and not {"sampler_type", "sampler_parameters"} & dict(value).keys():
        return value
    return {"curriculum": [{"name": name, "value": value}]}
