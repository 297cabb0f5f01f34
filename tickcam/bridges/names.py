"""Turns users' text into topics and frame ids that are legal, that never collide, and that can be changed."""

import re
from collections.abc import Hashable, Iterable, Mapping
from typing import Any

import xxhash

from tickcam.errors import InputError, suggest
from tickcam.sim.samples import Frame, ImuReading, Scan

# ROS allows a topic 247 characters; this leaves room for a namespace.
TOKEN_LENGTH_MAX = 100
TOKEN = r"[A-Za-z_][A-Za-z0-9_]*"


def token(text: str) -> str:
    """Return the text if every stack takes it as one part of a topic, else its letters and a hash of it."""
    plain = "_".join(re.findall("[A-Za-z0-9]+", text))[:TOKEN_LENGTH_MAX].rstrip("_")
    if plain == text and text[:1].isalpha():
        return text
    digest = xxhash.xxh3_64_hexdigest(text.encode(errors="surrogatepass"))[:8]
    return "_".join(filter(None, ("" if plain[:1].isalpha() else "x", plain, digest)))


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


class Distinct:
    """Gives each owner a name of its own, for good: the one that it asks for, or else that with a number."""

    def __init__(self) -> None:
        self.names: dict[Hashable, str] = {}
        self._taken: set[str] = set()

    def of(self, owner: Hashable, wanted: str) -> str:
        if owner not in self.names:
            name, count = wanted, 1
            while name in self._taken:
                count += 1
                name = f"{wanted}_{count}"
            self.names[owner] = name
            self._taken.add(name)
        return self.names[owner]


def check_distinct(renamed: Iterable[tuple[str, str]], option: str) -> None:
    """Refuse `(default, new)` pairs that give two things one name."""
    owners: dict[str, str] = {}
    for default, name in renamed:
        if owners.setdefault(name, default) != default:
            raise InputError(
                f"{option} gives {owners[name]!r} and {default!r} the one name {name!r}; change one."
            )
