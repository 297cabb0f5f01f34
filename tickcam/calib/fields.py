"""Checks for the fields of a record. Each stores the plain Python form, so NumPy values are welcome."""

import math
import numbers
from collections.abc import Collection
from typing import Any

import numpy as np
from msgspec import Struct
from msgspec.structs import force_setattr

from tickcam.errors import InputError, suggest


def refusal(record: Struct, field: str, wanted: str) -> InputError:
    return InputError(f"{type(record).__name__}: {field} must be {wanted}, not {getattr(record, field)!r}.")


def is_number(value: Any) -> bool:
    return isinstance(value, numbers.Real) and not isinstance(value, bool) and not math.isnan(value)


def check_number(
    record: Struct, field: str, *, above: float = -math.inf, least: float = -math.inf, optional: bool = False
) -> None:
    value = getattr(record, field)
    if value is None and optional:
        return
    if not (is_number(value) and math.isfinite(value)):
        raise refusal(record, field, "a finite number")
    if value <= above:
        raise refusal(record, field, f"above {above:g}")
    if value < least:
        raise refusal(record, field, f"at least {least:g}")
    force_setattr(record, field, float(value))


def check_count(record: Struct, field: str, most: int) -> None:
    value = getattr(record, field)
    if not (is_number(value) and 1 <= value <= most and value == int(value)):
        raise refusal(record, field, f"a whole number from 1 to {most}")
    force_setattr(record, field, int(value))


def check_vector(record: Struct, field: str, length: int | None, *, optional: bool = False) -> None:
    value = getattr(record, field)
    if value is None and optional:
        return
    wanted = f"{length or 'a list of'} finite numbers"
    try:
        vector = np.asarray(value, np.float64).ravel()
    except (TypeError, ValueError, OverflowError):
        raise refusal(record, field, wanted) from None
    if length not in (None, len(vector)) or not np.isfinite(vector).all():
        raise refusal(record, field, wanted)
    force_setattr(record, field, tuple(vector.tolist()))


def check_quat(record: Struct, field: str, *, optional: bool = False) -> None:
    check_vector(record, field, 4, optional=optional)
    if (value := getattr(record, field)) is not None and math.hypot(*value) < 1e-6:
        raise refusal(record, field, "a quaternion (w, x, y, z) that is not zero")


def check_choice(record: Struct, field: str, choices: Collection[str], *, optional: bool = False) -> None:
    value = getattr(record, field)
    if (value is None and optional) or (isinstance(value, str) and value in choices):
        return
    raise InputError(f"{type(record).__name__}: unknown {field} {value!r}. {suggest(value, choices)}")


def check_name(record: Struct, field: str) -> None:
    if not isinstance(getattr(record, field), str | None):
        raise refusal(record, field, "a name")


def check_names(record: Struct, field: str) -> None:
    """Store a tuple of names; one bare name counts as a list of one."""
    value = getattr(record, field)
    names = (value,) if isinstance(value, str) else value
    if not isinstance(names, Collection) or not all(isinstance(name, str) for name in names):
        raise refusal(record, field, "a list of names")
    force_setattr(record, field, tuple(dict.fromkeys(names)))


def check_record(record: Struct, field: str, kind: type[Struct]) -> None:
    """Store an optional record. True stands for its defaults, and a dictionary for its fields."""
    value = getattr(record, field)
    if isinstance(value, bool):
        value = kind() if value else None
    elif isinstance(value, dict):
        for key in value.keys() - set(kind.__struct_fields__):
            raise InputError(
                f"{kind.__name__}: unknown field {key!r}. {suggest(key, kind.__struct_fields__)}"
            )
        value = kind(**value)
    elif value is not None and not isinstance(value, kind):
        raise refusal(record, field, f"a tickcam.{kind.__name__}")
    force_setattr(record, field, value)


def given(record: Struct, *fields: str) -> list[str]:
    """Return those of the fields that are set."""
    return [field for field in fields if getattr(record, field) is not None]
