"""Refuses what a user gives a bridge, with an error that names the option."""

from collections.abc import Iterable, Mapping
from typing import Any

from tickcam.errors import InputError, suggest
from tickcam.runtime.samples import Frame, ImuReading, Scan


def mapping_of(value: Any, option: str) -> dict[str, Any]:
    if not isinstance(value, Mapping | None) or not all(isinstance(key, str) for key in value or ()):
        raise InputError(f"{option} must be a dictionary with names for keys, not {value!r}.")
    return dict(value or {})


def check_flag(value: object, option: str) -> None:
    if not isinstance(value, bool):
        raise InputError(f"{option} must be true or false, not {value!r}.")


def check_sample(name: object, sample: object) -> None:
    if not (isinstance(name, str) and isinstance(sample, Frame | Scan | ImuReading)):
        raise InputError(f"A sink takes a sensor's name and its sample, not {name!r} and {sample!r:.80}.")


def check_choice(value: object, choices: tuple[str, ...], option: str) -> None:
    if not (isinstance(value, str) and value in choices):
        raise InputError(f"Unknown {option} {value!r}. {suggest(value, choices)}")


def check_known(names: Iterable[str], known: Iterable[str], option: str) -> None:
    known = list(known)
    for name in names:
        if name not in known:
            raise InputError(f"{option} names {name!r}, which is unknown. {suggest(name, known)}")


def check_distinct(renamed: Iterable[tuple[str, str]], option: str) -> None:
    """Refuse `(default, new)` pairs that give two things one name."""
    owners: dict[str, str] = {}
    for default, name in renamed:
        if owners.setdefault(name, default) != default:
            raise InputError(
                f"{option} gives {owners[name]!r} and {default!r} the one name {name!r}; change one."
            )
