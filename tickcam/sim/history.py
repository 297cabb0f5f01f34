"""The recent states of a simulation, kept cheaply, and turned into poses only when a capture needs them."""

import math
from collections import deque

import mujoco
import numpy as np

from tickcam.errors import SimulationError
from tickcam.sim.entities import Entities

# With a fine timestep a sweep spans thousands of states; this many, evenly spread, carry its motion.
KNOTS_MAX = 128

_BLOW_UPS = slice(mujoco.mjtWarning.mjWARN_BADQPOS.value, mujoco.mjtWarning.mjWARN_BADQACC.value + 1)

# The bytes of qpos, mocap_pos and mocap_quat; or, from before the model was swapped, the poses themselves.
State = tuple[bytes, bytes, bytes] | np.ndarray


class History:
    """After `mj_step` the user's body poses are a step old, so we run kinematics on a copy of `qpos`."""

    def __init__(self, model: mujoco.MjModel, data: mujoco.MjData, entities: Entities, ticks: int) -> None:
        self._model, self._entities, self._own = model, entities, mujoco.MjData(model)
        self._qpos, self._mocap_pos, self._mocap_quat = data.qpos, data.mocap_pos, data.mocap_quat
        self._blow_ups = data.warning.number[_BLOW_UPS]
        self._known_blow_ups = self._blow_ups.tobytes()
        self._ring: deque[tuple[int, State]] = deque(maxlen=ticks + 2)

    def state(self) -> State:
        """Return the present state, or raise if it cannot be trusted."""
        qpos = self._qpos
        if self._blow_ups.tobytes() != self._known_blow_ups:
            self.check_no_blow_up()
            self._known_blow_ups = self._blow_ups.tobytes()
        if not math.isfinite(qpos.dot(qpos)):
            raise self._not_finite()
        return qpos.tobytes(), self._mocap_pos.tobytes(), self._mocap_quat.tobytes()

    def check_no_blow_up(self) -> None:
        if self._blow_ups.any():
            field = ("qpos", "qvel", "qacc")[int(np.argmax(self._blow_ups))]
            raise SimulationError(
                f"The simulation blew up: MuJoCo found a NaN or huge value in {field} "
                f"(BAD{field.upper()}), and its state no longer follows from the last. Shorten the timestep "
                "or soften the controls, then call mj_resetData and reset()."
            )

    def record(self, tick: int) -> None:
        """Note the state on a tick. A later state on the same tick replaces it."""
        ring, state = self._ring, self.state()
        if ring and ring[-1][0] == tick:
            ring.pop()
        ring.append((tick, state))

    def is_continuous(self, tick: int, ticks: int) -> bool:
        """Tell whether `tick()` saw the last `ticks` lead up to now, with no jump made by hand since."""
        if not self._ring or self._ring[-1][0] <= tick - ticks:
            return False
        last_tick, state = self._ring[-1]
        return last_tick < tick or np.array_equal(self.poses(state), self.poses(self.state()))

    def before(self, tick: int, ticks: int) -> list[tuple[int, np.ndarray]]:
        """Return poses from the last state at or before `tick - ticks` up to, but without, `tick`."""
        knots = []
        for knot in reversed(self._ring):
            if knot[0] < tick:
                knots.append(knot)
                if knot[0] <= tick - ticks:
                    break
        stride = math.ceil(len(knots) / KNOTS_MAX) or 1
        return [(earlier, self.poses(state)) for earlier, state in knots[::-stride]]

    def poses(self, state: State) -> np.ndarray:
        if isinstance(state, np.ndarray):
            return state
        own = self._own
        own.qpos = np.frombuffer(state[0])
        if state[1]:
            own.mocap_pos, own.mocap_quat = (
                np.frombuffer(state[1]).reshape(-1, 3),
                np.frombuffer(state[2]).reshape(-1, 4),
            )
        poses = self._entities.poses(own)
        if not math.isfinite(poses.sum()):
            raise self._not_finite()
        return poses

    def inherit(self, older: "History") -> None:
        """Carry on from another history. Bodies are matched by name, and new ones have stood still."""
        if older._model is self._model:
            self._ring.extend(older._ring)
            if np.shares_memory(older._blow_ups, self._blow_ups):
                self._known_blow_ups = older._known_blow_ups
            return
        places = {entity.name: n for n, entity in enumerate(older._entities.records) if entity.name}
        matched = {n: places[e.name] for n, e in enumerate(self._entities.records) if e.name in places}
        now = self.poses(self.state())
        for tick, state in older._ring:
            poses = now.copy()
            poses[list(matched)] = older.poses(state)[list(matched.values())]
            self._ring.append((tick, poses))

    def _not_finite(self) -> SimulationError:
        arrays = {"qpos": self._qpos, "mocap_pos": self._mocap_pos, "mocap_quat": self._mocap_quat}
        bad = [
            f"data.{name}[{index}]"
            for name, a in arrays.items()
            for index in np.nonzero(~(np.abs(a) < 1e100))[0]
        ]
        return SimulationError(
            f"The state is not finite: {bad[0] if bad else 'a pose'} is NaN or infinite. "
            "Set a valid state, then call reset()."
        )
