"""The calls of `Sensors` for many simulations: all captures are sent off before any is waited for."""

import functools
import numbers
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from tickcam.errors import InputError, TickcamError
from tickcam.sim.deliveries import confirmed
from tickcam.sim.sensors import Finish, Samples, Sensors


def tick_all(sensors: Iterable[Sensors], contexts: Sequence[Any] | None = None) -> list[Samples]:
    """Call `tick` on each, with its own context if any, and return what each returned."""
    pairs = _paired(sensors, contexts, "contexts")
    return _run([functools.partial(each._start_tick, context) for each, context in pairs])


def capture_all(sensors: Iterable[Sensors], names: str | Iterable[str] | None = None) -> list[Samples]:
    """Call `capture(names)` on each, and return what each returned."""
    chosen = list(names) if isinstance(names, Iterator) else names
    return _run([functools.partial(each._start_capture, chosen) for each, _ in _paired(sensors, None, "")])


def reset_all(sensors: Iterable[Sensors], seed: int | Sequence[int | None] | None = None) -> list[Samples]:
    """Call `reset` on each. Give a seed for each, or one: as in Gymnasium, the nth then gets `seed + n`."""
    everyone = list(sensors) if isinstance(sensors, Iterable) else [None]
    seeds: Any = range(int(seed), int(seed) + len(everyone)) if isinstance(seed, numbers.Integral) else seed
    return _run([functools.partial(each._start_reset, own) for each, own in _paired(everyone, seeds, "seed")])


def _paired(sensors: Any, values: Any, name: str) -> list[tuple[Sensors, Any]]:
    everyone: list[Any] = list(sensors) if isinstance(sensors, Iterable) else [None]
    if not all(isinstance(each, Sensors) for each in everyone) or len(set(everyone)) < len(everyone):
        raise InputError("Give a list of the Sensors that attach returned, each once.")
    values = [None] * len(everyone) if values is None else values
    if not (hasattr(values, "__len__") and len(values) == len(everyone)):
        raise InputError(f"{name} must have one entry for each of the {len(everyone)} simulations.")
    return list(zip(everyone, values, strict=True))


def _run(starts: Sequence[Callable[[], Finish]]) -> list[Samples]:
    """If one fails, the others still finish: their samples reach their sinks, and their next `tick()`."""
    errors: dict[int, Exception] = {}

    def attempt(n: int, call: Callable[[], Any]) -> Any:
        try:
            return call()
        except Exception as error:
            errors[n] = error
            return dict

    finishes = [attempt(n, start) for n, start in enumerate(starts)]
    handovers = [attempt(n, finish) for n, finish in enumerate(finishes)]
    if not errors:
        return confirmed([each.newest_samples() for each in handovers], handovers)
    first = min(errors)
    error = errors.pop(first)
    if isinstance(error, TickcamError):
        cause, error = error, type(error)(f"Simulation {first}: {error}")
        error.__cause__ = cause
    else:
        error.add_note(f"It was raised in simulation {first}.")
    for n, other in errors.items():
        error.add_note(f"Simulation {n} failed too: {other!r}")
    raise error
