"""A ring buffer of a simulation's recent states, which become poses only when a capture needs them."""

import math
from collections import deque
from collections.abc import Iterator

import mujoco
import numpy as np

from tickcam.errors import SimulationError
from tickcam.runtime.source import HISTORY_INSTANTS_MAX
from tickcam.sim.model.entities import Entities
from tickcam.sim.poses.jumps import find_jumps

# MuJoCo's warnings that it found a NaN or a huge value in qpos, qvel or qacc, and reset the simulation.
_BLOW_UPS = slice(mujoco.mjtWarning.mjWARN_BADQPOS.value, mujoco.mjtWarning.mjWARN_BADQACC.value + 1)

# The bytes of qpos, mocap_pos and mocap_quat; or, from before the model was swapped, the poses themselves.
RecordedState = bytes | np.ndarray


class StateHistory:
    """After `mj_step` the user's body poses are a step old, so we run kinematics on a copy of `qpos`."""

    def __init__(self, model: mujoco.MjModel, data: mujoco.MjData, entities: Entities, ticks: int) -> None:
        """Keep enough states to look `ticks` back."""
        self.model = model
        self.data = data
        self.entities = entities
        self.scratch_data = mujoco.MjData(model)  # It holds the kinematics of the state that was posed last.
        self.states: deque[tuple[int, RecordedState]] = deque(maxlen=ticks + 3)  # Each with its tick.
        # `record` runs after every step, on cold caches, where a memoryview costs a fraction of a NumPy call.
        self._qpos = data.qpos.data
        self._mocap = (data.mocap_pos.data, data.mocap_quat.data) if model.nmocap else None
        self._blow_ups = data.warning.number[_BLOW_UPS].data
        self.accepted_blow_ups = self._blow_ups.tolist()  # The counts from before the episode.

    def record(self, tick: int) -> None:
        """Remember the state on a tick. Of two on one tick, the later counts."""
        state = self._qpos.tobytes()
        counts = self._blow_ups
        exponents = state[7::8]  # The top bytes. Seven ones mean a NaN, an infinity or a value past 1e303.
        if counts[0] or counts[1] or counts[2] or self._mocap or 0x7F in exponents or 0xFF in exponents:
            self.states.append((tick, self.present_state()))
        else:
            self.states.append((tick, state))

    def present_state(self) -> RecordedState:
        """Return the present state, or raise if it is not finite or follows a blow-up."""
        if self._blow_ups.tolist() != self.accepted_blow_ups:
            self.check_no_blow_up()
            self.accepted_blow_ups = self._blow_ups.tolist()
        if not math.isfinite(sum(self._qpos)):
            raise self._not_finite_error()
        state = self._qpos.tobytes()
        return state + self._mocap[0] + self._mocap[1] if self._mocap else state

    def check_no_blow_up(self) -> None:
        if any(self._blow_ups):
            field = ("qpos", "qvel", "qacc")[int(np.argmax(self._blow_ups))]
            raise SimulationError(
                f"The simulation blew up: MuJoCo found a NaN or huge value in {field} "
                f"(BAD{field.upper()}), and its state no longer follows from the last. Shorten the timestep "
                "or soften the controls, then call mj_resetData and reset()."
            )

    def present_poses(self) -> np.ndarray:
        return self.poses(self.present_state())

    def poses(self, state: RecordedState) -> np.ndarray:
        """Run forward kinematics, and return (entities, 7)."""
        if isinstance(state, np.ndarray):
            return state
        scratch = self.scratch_data
        values = np.frombuffer(state)
        nq = len(self._qpos)
        scratch.qpos = values[:nq]
        if self._mocap:
            quat_start = nq + scratch.mocap_pos.size
            scratch.mocap_pos = values[nq:quat_start].reshape(-1, 3)
            scratch.mocap_quat = values[quat_start:].reshape(-1, 4)
        poses = self.entities.poses(scratch)
        if not math.isfinite(poses.sum()):
            raise self._not_finite_error()
        return poses

    def velocities(self) -> np.ndarray:
        """Return (bodies, 6) in the world's axes: linear at the body's origin, then angular.

        The last call of `poses` must have been for the present state.
        """
        scratch = self.scratch_data
        scratch.qvel = self.data.qvel
        mujoco.mj_comPos(self.model, scratch)
        mujoco.mj_comVel(self.model, scratch)
        # MuJoCo's spatial velocities are about the center of mass of each tree.
        angular = scratch.cvel[:, :3]
        lever = scratch.xpos - scratch.subtree_com[self.model.body_rootid]
        return np.hstack([scratch.cvel[:, 3:] + np.cross(angular, lever), angular])

    def is_continuous(self, tick: int, ticks: int) -> bool:
        """Tell whether a state of the last `ticks` was recorded, and this tick's was not edited since."""
        if not self.states or self.states[-1][0] <= tick - ticks:
            return False
        last_tick, state = self.states[-1]
        return last_tick < tick or np.array_equal(self.poses(state), self.present_poses())

    def before(
        self, tick: int, ticks: int, instants_max: int = HISTORY_INSTANTS_MAX
    ) -> list[tuple[int, np.ndarray]]:
        """Return (tick, poses), from the last state at or before `tick - ticks` up to but without `tick`."""
        window: list[tuple[int, RecordedState]] = []
        for earlier, state in self._states_before(tick):
            window.append((earlier, state))
            if earlier <= tick - ticks:
                break
        stride = math.ceil(len(window) / instants_max) or 1
        return [(earlier, self.poses(state)) for earlier, state in window[::-stride]]

    def motion(self, tick: int, ticks: int, instants_max: int) -> list[tuple[int, np.ndarray]]:
        """As `before`, for the present tick, but without jumps.

        Up to its last jump, a kinematic tree is given the pose at which it landed.
        """
        window = self.before(tick, ticks, instants_max)
        if not window:
            return []
        # One more state gives the speeds at the start of the first interval.
        first_tick = window[0][0]
        lead_in = self.before(first_tick, (tick - first_tick) // len(window), 1)
        series = [*lead_in, *window, (tick, self.present_poses())]
        instants, poses = (np.array(each) for each in zip(*series, strict=True))

        # Lights and cameras that track a body come after the bodies, and are trees of their own.
        bodies = self.model.nbody
        entities = np.arange(poses.shape[1])
        trees = np.concatenate([self.model.body_rootid, entities[bodies:]])
        speeds = np.empty((len(entities), 2))
        speeds[:bodies] = np.linalg.norm(self.velocities().reshape(-1, 2, 3), axis=-1)
        speeds[bodies:] = speeds[:bodies].max(axis=0)
        is_root = (trees == entities) & (entities < bodies)
        jumps = find_jumps(instants, self.model.opt.timestep, poses, speeds, is_root)
        if not jumps.any():
            return window

        intervals, jumped = np.nonzero(jumps)
        landings = np.zeros(len(trees), int)  # By tree: the first instant after its last jump.
        np.maximum.at(landings, trees[jumped], intervals + 1)
        held = poses[np.maximum(np.arange(len(series))[:, None], landings[trees]), entities]
        return [(earlier, each) for (earlier, _), each in zip(window, held[len(lead_in) : -1], strict=True)]

    def mocap_track(self, body: int, tick: int) -> Iterator[tuple[int, bytes]]:
        """Yield a mocap body's pose, as seven float64, on the present tick and then on each before it."""
        model = self.model
        index = model.body_mocapid[body]
        pos_at = 8 * (model.nq + 3 * index)
        quat_at = 8 * (model.nq + 3 * model.nmocap + 4 * index)
        yield tick, self.data.mocap_pos[index].tobytes() + self.data.mocap_quat[index].tobytes()
        for earlier, state in self._states_before(tick):
            if isinstance(state, np.ndarray):
                yield earlier, state[body].tobytes()
            else:
                yield earlier, state[pos_at : pos_at + 24] + state[quat_at : quat_at + 32]

    def inherit(self, older: "StateHistory") -> None:
        """Take over another history's states. Bodies are matched by name, and new ones have stood still."""
        if older.model is self.model:
            self.states.extend(older.states)
            if older.data is self.data:
                self.accepted_blow_ups = older.accepted_blow_ups
            return
        old_rows = {entity.name: n for n, entity in enumerate(older.entities.records) if entity.name}
        matched = {n: old_rows[e.name] for n, e in enumerate(self.entities.records) if e.name in old_rows}
        present = self.present_poses()
        for tick, state in older.states:
            poses = present.copy()
            poses[list(matched)] = older.poses(state)[list(matched.values())]
            self.states.append((tick, poses))

    def _states_before(self, tick: int) -> Iterator[tuple[int, RecordedState]]:
        """Yield the last state of each tick before this one, the newest first."""
        for entry in reversed(self.states):
            if entry[0] < tick:
                tick = entry[0]
                yield entry

    def _not_finite_error(self) -> SimulationError:
        arrays = {name: getattr(self.data, name) for name in ("qpos", "mocap_pos", "mocap_quat")}
        bad = [
            f"data.{name}[{index}]"
            for name, array in arrays.items()
            for index in np.nonzero(~(np.abs(array) < 1e100))[0]
        ]
        return SimulationError(
            f"The state is not finite: {bad[0] if bad else 'a pose'} is NaN or infinite. "
            "Set a valid state, then call reset()."
        )
