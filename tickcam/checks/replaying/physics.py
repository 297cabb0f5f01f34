"""Steps the physics again from the recorded inputs, and compares the trajectory."""

from dataclasses import dataclass

import mujoco
import numpy as np

from tickcam.checks.report import NOT_CHECKED, Finding
from tickcam.recording import records, states
from tickcam.recording.models import RecordedModels, UnloadableModel
from tickcam.recording.reader import Recording
from tickcam.sim.model.loading import ModelLike

SUBJECT, FIRST_TICK = "physics", "first tick that differs"
_COMPARED = ("qpos", "qvel")


@dataclass(frozen=True)
class _Divergence:
    episode: int
    tick: int
    how: str


class _Stepper:
    def __init__(self, tolerance: float) -> None:
        self.steps, self.gap_max, self.edits = 0, 0, 0
        self.errors = dict.fromkeys(_COMPARED, 0.0)
        self.parting: _Divergence | None = None  # The first, on a step whose inputs are known.
        self.blind: _Divergence | None = None  # The first after steps that no `tick()` saw.
        self._tolerance = tolerance
        self._last: tuple[int, states.StateParts] | None = None
        self._has_guessed = self._has_parted = False  # In this episode.

    def world(self, world: records.WorldRecord, model: mujoco.MjModel, data: mujoco.MjData) -> None:
        self._world, self._model, self._data, self._last = world, model, data, None
        if world.starts_episode:
            self._has_parted = False

    def state(self, state: records.StateRecord) -> None:
        parts = states.split_state(state.values, self._world.layout)
        if self._last is None:
            self._adopt(parts)
        elif (steps := state.tick - self._last[0]) > 0:
            if not self._has_parted:
                self._step(steps, state.tick, parts)
        elif any(not np.array_equal(parts.get(name, ()), self._last[1].get(name, ())) for name in _COMPARED):
            self.edits += 1
            self._adopt(parts)
        self._last = state.tick, parts

    def _adopt(self, parts: states.StateParts) -> None:
        mujoco.mj_resetData(self._model, self._data)
        states.write_state(self._model, self._data, parts)
        self._has_guessed = False

    def _step(self, steps: int, tick: int, parts: states.StateParts) -> None:
        """A step leaves its inputs alone, so those of a state are the ones that led to it."""
        states.write_state(self._model, self._data, parts, states.INPUTS)
        mujoco.mj_step(self._model, self._data, steps)
        self.gap_max, self._has_guessed = max(self.gap_max, steps), self._has_guessed or steps > 1
        errors = {
            name: np.abs(getattr(self._data, name) - parts[name]) for name in _COMPARED if name in parts
        }
        worst = {name: float(np.nan_to_num(each.max(), nan=np.inf)) for name, each in errors.items()}
        if worst and worst[name := max(worst, key=worst.__getitem__)] > self._tolerance:
            how = f"{name}[{errors[name].argmax()}] is off by {worst[name]:.3g}"
            self._has_parted, parting = True, _Divergence(self._world.episode, tick, how)
            if self._has_guessed:
                self.blind = self.blind or parting
                return
            self.parting = self.parting or parting
        self.steps += steps
        self.errors |= {name: max(self.errors[name], each) for name, each in worst.items()}


def compare_physics(
    recording: Recording, model: ModelLike | None, tolerance: float
) -> tuple[list[Finding], list[str]]:
    """Return the findings and the notes."""
    models, stepper = RecordedModels(recording, model), _Stepper(tolerance)
    notes, obstacle = [], None
    try:
        for record, _ in recording.log():
            if isinstance(record, records.WorldRecord):
                stepper.world(record, *models.of(record))
            elif isinstance(record, records.StateRecord):
                stepper.state(record)
    except UnloadableModel as error:
        obstacle = str(error)

    if parting := stepper.parting:
        notes.append(
            f"The physics first differs in episode {parting.episode} at tick {parting.tick}: {parting.how}."
        )
    sparse = f"tick() was too sparse to record every input: up to {stepper.gap_max} steps lie between calls."
    if blind := stepper.blind:
        obstacle = obstacle or (
            f"{sparse} With the inputs held between them, {blind.how} in episode {blind.episode} at tick "
            f"{blind.tick}. Call tick() after every step."
        )
    elif stepper.gap_max > 1:
        notes.append(f"{sparse} The inputs were held between them.")
    if not stepper.steps:
        obstacle = obstacle or "The recording holds no step of the physics."
    if stepper.edits:
        notes.append(f"The state was set by hand {stepper.edits} times, and was stepped on from there.")

    findings = [
        Finding(subject=SUBJECT, measure="steps compared", ok=True, value=stepper.steps),
        *(
            Finding(
                subject=SUBJECT,
                measure=f"error in {name}",
                ok=error <= tolerance,
                value=error,
                limit=f"<= {tolerance:g}",
            )
            for name, error in stepper.errors.items()
        ),
    ] * bool(stepper.steps)
    if parting:
        findings.append(
            Finding(subject=SUBJECT, measure=FIRST_TICK, ok=False, value=parting.tick, limit="none")
        )
    if obstacle:
        findings.append(Finding(subject=SUBJECT, measure=NOT_CHECKED, ok=False, value=np.nan))
        notes.append(obstacle)
    return findings, notes
