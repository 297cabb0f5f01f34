"""Validators for the fields of a frozen `msgspec.Struct`, to call in its `__post_init__`.

Each `check_` function raises an InputError or stores the value as plain Python types, so NumPy values work.
"""

import math
import numbers
from collections.abc import Collection
from typing import Any

import msgspec
import numpy as np
from msgspec import Struct
from msgspec.structs import force_setattr

from tickcam.errors import InputError, suggest


def field_error(record: Struct, field: str, requirement: str) -> InputError:
    return InputError(
        f"{type(record).__name__}: {field} must be {requirement}, not {getattr(record, field)!r}."
    )


def is_number(value: Any) -> bool:
    return isinstance(value, numbers.Real) and not isinstance(value, bool) and not math.isnan(value)


def plain_str(text: str) -> str:
    """Convert a subclass of `str`, such as a NumPy string or an enum member, to a plain `str`."""
    return str.__str__(text)


def _to_builtin(value: Any) -> Any:
    """msgspec's `enc_hook`: convert a value of a type that it does not know, such as NumPy's."""
    if isinstance(value, numbers.Real):
        return float(value)
    if hasattr(value, "tolist"):
        return value.tolist()
    return plain_str(value) if isinstance(value, str) else list(value)


def _convert(record: Struct, field: str, kind: Any, requirement: str) -> Any:
    """Return the field's value as `kind`, in plain Python types, or raise a field error."""
    try:
        value = msgspec.to_builtins(getattr(record, field), enc_hook=_to_builtin, builtin_types=(bytes,))
        return msgspec.convert(value, kind)
    except (msgspec.ValidationError, TypeError, OverflowError, RecursionError):
        raise field_error(record, field, requirement) from None


def check_number(
    record: Struct, field: str, *, above: float = -math.inf, least: float = -math.inf, optional: bool = False
) -> None:
    if optional and getattr(record, field) is None:
        return
    value = _convert(record, field, float, "a finite number")
    if not math.isfinite(value):
        raise field_error(record, field, "a finite number")
    if value <= above:
        raise field_error(record, field, f"above {above:g}")
    if value < least:
        raise field_error(record, field, f"at least {least:g}")
    force_setattr(record, field, value)


def check_count(record: Struct, field: str, most: int) -> None:
    requirement = f"a whole number from 1 to {most}"
    value = _convert(record, field, float, requirement)
    if not (1 <= value <= most and value.is_integer()):
        raise field_error(record, field, requirement)
    force_setattr(record, field, int(value))


def check_vector(record: Struct, field: str, length: int | None, *, optional: bool = False) -> None:
    value = getattr(record, field)
    if value is None and optional:
        return
    requirement = f"{length or 'a list of'} finite numbers"
    try:
        vector = np.asarray(value, np.float64).ravel()
    except (TypeError, ValueError, OverflowError):
        raise field_error(record, field, requirement) from None
    if length not in (None, len(vector)) or not np.isfinite(vector).all():
        raise field_error(record, field, requirement)
    force_setattr(record, field, tuple(vector.tolist()))


def check_quat(record: Struct, field: str, *, optional: bool = False) -> None:
    check_vector(record, field, 4, optional=optional)
    value = getattr(record, field)
    if value is not None and math.hypot(*value) < 1e-6:
        raise field_error(record, field, "a quaternion (w, x, y, z) that is not zero")


def check_choice(record: Struct, field: str, choices: Collection[str], *, optional: bool = False) -> None:
    value = getattr(record, field)
    if value is None and optional:
        return
    if not (isinstance(value, str) and value in choices):
        raise InputError(f"{type(record).__name__}: unknown {field} {value!r}. {suggest(value, choices)}")
    check_name(record, field)


def check_name(record: Struct, field: str) -> None:
    force_setattr(record, field, _convert(record, field, str | None, "a name"))


def check_names(record: Struct, field: str) -> None:
    """Store a tuple of names; one bare name counts as a list of one."""
    names = _convert(record, field, str | list[str] | dict[str, Any], "a list of names")
    force_setattr(record, field, (names,) if isinstance(names, str) else tuple(dict.fromkeys(names)))


def check_record(record: Struct, field: str, kind: type[Struct]) -> None:
    """Store an optional nested struct. True means its defaults, and a dictionary gives its fields."""
    value = getattr(record, field)
    if isinstance(value, bool | np.bool_):
        value = kind() if value else None
    elif isinstance(value, dict):
        for key in value.keys() - set(kind.__struct_fields__):
            raise InputError(
                f"{kind.__name__}: unknown field {key!r}. {suggest(key, kind.__struct_fields__)}"
            )
        value = kind(**value)
    elif value is not None and not isinstance(value, kind):
        raise field_error(record, field, f"a tickcam.{kind.__name__}")
    force_setattr(record, field, value)


def given_fields(record: Struct, *fields: str) -> list[str]:
    """Return the names of the fields that are not None."""
    return [field for field in fields if getattr(record, field) is not None]
