"""The plugin's messages, which are JSON objects."""

import json
import re
from typing import Any

import orjson

from playfleet.core.engine import BadMessage

Message = dict[str, Any]

_NOT_FINITE = re.compile(rb"(?<=[\[,:])\s*-?(?:nan|inf)(?:\(ind\))?(?=\s*[\],}])")


def encode(message: Message) -> bytes:
    """Serialize a message as ASCII JSON."""
    body = orjson.dumps(message)
    # The plugin reads only ASCII, and orjson does not escape.
    return body if body.isascii() else json.dumps(message).encode()


def decode(body: bytearray) -> Message:
    """Parse a message, with NaN for numbers that are not finite. Raises BadMessage."""
    try:
        try:
            message = orjson.loads(body)
        except orjson.JSONDecodeError:
            # Godot writes bare `nan` and `inf`, or 1e99999, which spoil only their agent's step.
            message = json.loads(_NOT_FINITE.sub(b"NaN", body))
    except (ValueError, RecursionError):
        message = None
    if not isinstance(message, dict):
        raise BadMessage(f"{len(body):,} bytes that are no JSON object: {bytes(body[:40])!r}.")
    return message
