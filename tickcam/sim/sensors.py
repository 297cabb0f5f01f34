"""`Sensors`, the public front of the engine for one MuJoCo simulation, and its calls for many at once."""

import numbers
from collections.abc import Callable, Iterable, Iterator, Sequence
from types import TracebackType
from typing import Any, Self

import mujoco

from tickcam.errors import InputError, TickcamError
from tickcam.runtime.arguments import RigLike
from tickcam.runtime.engine import Engine, Submission
from tickcam.runtime.sample_queue import ReadySamples, SensorStats, hand_over
from tickcam.runtime.samples import Samples
from tickcam.scene.description import SceneLike
from tickcam.sim.poses.source import MujocoSource


class Sensors:
    """Made by `attach`. Use it from one thread at a time."""

    def __init__(self, engine: Engine[MujocoSource], /) -> None:
        self.engine = engine  # For tickcam's own layers above this one. It may change between releases.

    @property
    def latest(self) -> Samples:
        """The newest sample of each sensor in this episode."""
        return self.engine.latest()

    def reset(
        self,
        seed: int | None = None,
        *,
        model: mujoco.MjModel | None = None,
        data: mujoco.MjData | None = None,
        rig: RigLike | None = None,
        scene: SceneLike = None,
    ) -> Samples:
        """Start an episode from the world as it is now, and return sample 0 of every sensor.

        It reads the model again and takes what `refresh` takes. Pending samples are cancelled.
        """
        self.engine.check_open()
        source = self.engine.source.reload(model, data, rig, scene)
        submission = self.engine.submit_reset(seed, source)
        return self.engine.collect(submission).take_newest()

    def tick(self, context: Any = None) -> Samples:
        """Call after each physics step, or every few. Captures what is due, and returns what is ready."""
        if self.engine.record_if_idle():
            return {}
        submission = self.engine.submit_tick(context)
        return self.engine.collect(submission).take_newest()

    def tick_samples(self, context: Any = None) -> list[tuple[str, Any]]:
        """Call in place of `tick`, to get every `(name, sample)` that is ready and not only the newest."""
        if self.engine.record_if_idle():
            return []
        submission = self.engine.submit_tick(context)
        return self.engine.collect(submission).take_all()

    def capture(self, names: str | Iterable[str] | None = None) -> Samples:
        """Render the present state with these sensors, or all, and wait. Their cadence is not disturbed."""
        submission = self.engine.submit_capture(names)
        return self.engine.collect(submission).take_newest()

    def refresh(
        self,
        model: mujoco.MjModel | None = None,
        data: mujoco.MjData | None = None,
        rig: RigLike | None = None,
        scene: SceneLike = None,
    ) -> None:
        """Take in edits to the model, or new objects, mid-episode. Only changed assets are reloaded."""
        self.engine.check_open()
        self.engine.refresh(self.engine.source.reload(model, data, rig, scene))

    def stats(self) -> dict[str, SensorStats]:
        """Return each sensor's counts and timings since `attach`."""
        return self.engine.stats()

    def close(self) -> None:
        """Cancel the pending samples, and end the workers that `attach` started."""
        self.engine.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type | None, error: BaseException | None, trace: TracebackType | None) -> None:
        self.close()


def tick_all(sensors: Iterable[Sensors], contexts: Sequence[Any] | None = None) -> list[Samples]:
    """Call `tick` on each, with its own context if any, and return what each returned."""
    engines = _engines_of(sensors)
    return _run_all(Engine.submit_tick, engines, _one_each(contexts, len(engines), "contexts"))


def capture_all(sensors: Iterable[Sensors], names: str | Iterable[str] | None = None) -> list[Samples]:
    """Call `capture(names)` on each, and return what each returned."""
    engines = _engines_of(sensors)
    chosen = list(names) if isinstance(names, Iterator) else names
    return _run_all(Engine.submit_capture, engines, [chosen] * len(engines))


def reset_all(sensors: Iterable[Sensors], seed: int | Sequence[int | None] | None = None) -> list[Samples]:
    """Call `reset` on each. Give a seed for each, or one: as in Gymnasium, the nth then gets `seed + n`."""
    engines = _engines_of(sensors)
    seeds: Any = range(int(seed), int(seed) + len(engines)) if isinstance(seed, numbers.Integral) else seed
    return _run_all(Engine.submit_reset, engines, _one_each(seeds, len(engines), "seed"))


def _engines_of(sensors: Any) -> list[Engine[MujocoSource]]:
    given: list[Any] = list(sensors) if isinstance(sensors, Iterable) else [None]
    if not all(isinstance(each, Sensors) for each in given) or len(set(given)) < len(given):
        raise InputError("Give a list of the Sensors that attach returned, each once.")
    return [each.engine for each in given]


def _one_each(values: Any, count: int, argument: str) -> list[Any]:
    if values is None:
        return [None] * count
    if not (hasattr(values, "__len__") and len(values) == count):
        raise InputError(f"{argument} must have one entry for each of the {count} simulations.")
    return list(values)


def _run_all(
    submit: Callable[[Engine[MujocoSource], Any], Submission],
    engines: Sequence[Engine[MujocoSource]],
    arguments: Sequence[Any],
) -> list[Samples]:
    """Submit to every engine, and only then wait for any.

    If one fails, the others still finish: their samples reach their sinks, and their next `tick()`.
    """
    errors: dict[int, Exception] = {}
    submissions: dict[int, Submission] = {}
    for n, engine in enumerate(engines):
        try:
            submissions[n] = submit(engine, arguments[n])
        except Exception as error:
            errors[n] = error
    ready: list[ReadySamples] = []
    for n, submission in submissions.items():
        try:
            ready.append(engines[n].collect(submission))
        except Exception as error:
            errors[n] = error
    if errors:
        raise _first_error(errors)
    return hand_over([each.newest() for each in ready], ready)


def _first_error(errors: dict[int, Exception]) -> Exception:
    """Return the error of the first simulation that failed, with the others as notes."""
    first = min(errors)
    error = errors[first]
    if isinstance(error, TickcamError):
        error = type(error)(f"Simulation {first}: {error}")
        error.__cause__ = errors[first]
    else:
        error.add_note(f"It was raised in simulation {first}.")
    for n, other in errors.items():
        if n != first:
            error.add_note(f"Simulation {n} failed too: {other!r}")
    return error
