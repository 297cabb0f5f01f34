"""MuJoCo's state as named parts, which mean the same in every version of it."""

from collections.abc import Collection, Mapping

import mujoco
import numpy as np

from tickcam.errors import InputError
from tickcam.sim.model.state import FULL_STATE

# The bit of `mjtState` for each part, by name, in the order in which MuJoCo packs them.
_BITS = {
    name.removeprefix("mjSTATE_").lower(): each.value
    for name, each in sorted(mujoco.mjtState.__members__.items(), key=lambda item: item[1].value)
    if name.startswith("mjSTATE_") and each.value.bit_count() == 1 and each.value & FULL_STATE
}
# What a user sets before a step, and the step leaves alone.
INPUTS = tuple(name for name, bit in _BITS.items() if bit & mujoco.mjtState.mjSTATE_USER.value)
_EFFORTS = "qfrc_actuator"  # No part of the state, but joint states report it.

StateParts = dict[str, np.ndarray]


def state_layout(model: mujoco.MjModel) -> dict[str, int]:
    """Return the parts of a recorded state, in order, and how many values each has."""
    sizes = {name: mujoco.mj_stateSize(model, bit) for name, bit in _BITS.items()} | {_EFFORTS: model.nv}
    return {name: int(size) for name, size in sizes.items() if size}


class StateReader:
    """Packs the state for a record. It runs after every step, so it allocates only what it returns."""

    def __init__(self, model: mujoco.MjModel, data: mujoco.MjData) -> None:
        self.data = data
        self._model = model
        self._values = np.empty(sum(state_layout(model).values()), "<f8")
        self._state, self._efforts = np.split(self._values, [mujoco.mj_stateSize(model, FULL_STATE)])

    def read(self) -> bytes:
        mujoco.mj_getState(self._model, self.data, self._state, FULL_STATE)
        self._efforts[:] = self.data.qfrc_actuator
        return self._values.tobytes()


def split_state(values: bytes, layout: Mapping[str, int]) -> StateParts:
    if len(values) != 8 * sum(layout.values()):
        raise InputError("The recording is damaged: a state does not have the size that its model gives it.")
    ends = np.cumsum(list(layout.values()))
    return dict(zip(layout, np.split(np.frombuffer(values, "<f8"), ends[:-1]), strict=True))


def write_state(
    model: mujoco.MjModel, data: mujoco.MjData, parts: StateParts, only: Collection[str] = ()
) -> None:
    """Set all the parts in `data`, or `only` these. Parts that this MuJoCo does not know are left out."""
    for name in only or parts:
        if name == _EFFORTS:
            data.qfrc_actuator = parts[name]
        elif name in parts and name in _BITS:
            # Older bindings refuse an array that is read-only.
            mujoco.mj_setState(model, data, parts[name].copy(), _BITS[name])
