"""JSON in which no number changes on its way to Twokey and back."""

import dataclasses
import json
import math
from collections.abc import Callable
from decimal import Decimal
from typing import Any

# This leaves room for the rest of a result in the largest body that the server takes.
MAX_OUTPUT = 2**20 - 2**10


def encode(body: object) -> bytes:
    """Raise TypeError or ValueError for what would not arrive as it is."""
    # Half a surrogate pair becomes its JSON escape, which the server refuses by name.
    return _dumps(body, _exact_number).encode(errors="backslashreplace")


def encode_output(output: object) -> bytes:
    """Never raise, since what has been done must be reported."""
    try:
        text = _dumps(output, _describe).encode(errors="replace")
    except Exception as error:
        return left_out(str(error))
    return text if len(text) <= MAX_OUTPUT else left_out(f"It had {len(text)} bytes.")


def left_out(why: str) -> bytes:
    return encode(f"The output was left out. {why}")


def _dumps(value: object, default: Callable[[object], object]) -> str:
    return json.dumps(value, default=default, allow_nan=False, ensure_ascii=False, separators=(",", ":"))


def _exact_number(value: object) -> int | float:
    """Twokey keeps every digit of an integer, and holds any other number as a 64-bit float."""
    if not isinstance(value, Decimal):
        raise TypeError(f"JSON has no {type(value).__name__}. Pass text, numbers, lists and dictionaries.")
    if value.is_finite() and math.isfinite(value):
        if value == value.to_integral_value():
            return int(value)
        if value == Decimal(repr(float(value))):
            return float(value)
    raise ValueError(f"{value} would not keep its value as a JSON number. Pass it as a string.")


def _describe(value: object) -> object:
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return dataclasses.asdict(value)
    return str(value)


def typed_like(approved: Any, proposed: object) -> Any:
    """Return the approved value, in the Python types of the proposed one: JSON does not tell 5.0 from 5."""
    if isinstance(approved, dict) and isinstance(proposed, dict):
        return {name: typed_like(value, proposed.get(name)) for name, value in approved.items()}
    if isinstance(approved, list) and isinstance(proposed, list | tuple):
        # An item that a reviewer has added is like the last one.
        models = [*proposed, *proposed[-1:] * len(approved)] or [None] * len(approved)
        items = [typed_like(item, model) for item, model in zip(approved, models, strict=False)]
        return tuple(items) if isinstance(proposed, tuple) else items
    if type(approved) in (int, float) and isinstance(proposed, Decimal):
        approved = Decimal(repr(approved))
    elif type(approved) is int and isinstance(proposed, float) and Decimal(repr(float(approved))) == approved:
        approved = float(approved)
    # An equal value keeps its enumeration, or its trailing zeros.
    return proposed if isinstance(proposed, type(approved)) and type(proposed) is not bool and proposed == approved else approved
