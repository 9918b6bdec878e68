"""The kinds of value that settings hold. Each is also read from text, as a file spells it."""

import re
from decimal import Decimal, InvalidOperation
from typing import Annotated, Any, Literal

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PlainSerializer,
    TypeAdapter,
    ValidationError,
    WrapValidator,
)
from pydantic_core import PydanticCustomError

from playfleet.settings.uris import without_credentials

INT32_MAX = 2**31 - 1
INT64_MAX = 2**63 - 1

_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86400}


class Block(BaseModel):
    """A block of keys in the config."""

    model_config = ConfigDict(extra="forbid", allow_inf_nan=False, coerce_numbers_to_str=True)


def setting(default: Any, description: str, **limits: Any) -> Any:
    """Declare a config key. A default of `...` makes it required, and a callable is a factory."""
    if callable(default):
        return Field(default_factory=default, description=description, **limits)
    return Field(default, description=description, **limits)


def refusal(message: str, *key: str | int) -> ValidationError:
    """Make an error for a validator to raise, optionally about a key below its own."""
    kind = PydanticCustomError("refused", "{message}", {"message": message})
    return ValidationError.from_exception_data("", [{"type": kind, "loc": key, "input": None}])


def _whole(value: Any) -> Any:
    """Read through Decimal, since a float cannot tell 2^53 from 2^53 + 1."""
    try:
        number = Decimal(str(value))
    except InvalidOperation:
        raise PydanticCustomError("whole", "Input should be a whole number") from None
    if not number.is_finite():
        raise PydanticCustomError("whole", "Input should be a finite number")
    # Fractions are cut off, as ML-Agents does. The clamp keeps 1e999999 from being written out.
    return int(number.min(2**64).max(-(2**64)))


def _seconds(value: Any) -> Any:
    if parts := re.fullmatch(r"(\d*\.?\d+) *([smhd])", str(value).strip().lower()):
        return float(parts[1]) * _SECONDS[parts[2]]
    if isinstance(value, str) and re.search(r"[a-df-z:]", value.lower()):
        raise PydanticCustomError("duration", "Input should be seconds, or like 90m, 8h or 2d")
    return value


def _lower(value: Any) -> Any:
    return value.lower() if isinstance(value, str) else value


def _false_if_empty(value: Any) -> Any:
    return False if value is None else value


def _or_auto(number: Any) -> WrapValidator:
    """Accept `auto`. Anything else gets the errors of a `number` alone, and not a union's two."""
    numbers = TypeAdapter(number, config=ConfigDict(allow_inf_nan=False))
    return WrapValidator(
        lambda value, _union: "auto" if _lower(value) == "auto" else numbers.validate_python(value)
    )


AnyCase = BeforeValidator(_lower)
Exact = BeforeValidator(_whole)

Flag = Annotated[bool, BeforeValidator(_false_if_empty)]
Name = Annotated[str, Field(min_length=1)]
Place = Annotated[str, PlainSerializer(without_credentials, when_used="json")]  # a path or a URI
Count = Annotated[int, Field(ge=1, le=INT64_MAX), Exact]
CountOrZero = Annotated[int, Field(ge=0, le=INT64_MAX), Exact]
Size = Annotated[int, Field(ge=1, le=INT32_MAX), Exact]
SizeOrZero = Annotated[int, Field(ge=0, le=INT32_MAX), Exact]
SizeOrUnset = Annotated[int, Field(ge=-1, le=INT32_MAX), Exact]
Fraction = Annotated[float, Field(ge=0, le=1)]
Positive = Annotated[float, Field(gt=0)]
Duration = Annotated[float, Field(gt=0), BeforeValidator(_seconds)]
NotNegative = Annotated[float, Field(ge=0)]
SizeOrAuto = Annotated[Size | Literal["auto"], _or_auto(Size)]
PositiveOrAuto = Annotated[Positive | Literal["auto"], _or_auto(Positive)]
