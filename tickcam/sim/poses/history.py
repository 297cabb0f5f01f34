"""The recent states of a simulation, kept cheaply, and turned into poses only when a capture needs them."""

import math
from collections import deque
from collections.abc import Iterator

import mujoco
import numpy as np

from tickcam.errors import SimulationError
from tickcam.sim.model.entities import Entities
from tickcam.sim.poses.jumps import find_jumps

# With a fine timestep a sweep spans thousands of states; this many, evenly spread, carry its motion.
KNOTS_MAX = 128

_BLOW_UPS = slice(mujoco.mjtWarning.mjWARN_BADQPOS.value, mujoco.mjtWarning.mjWARN_BADQACC.value + 1)

# The bytes of qpos, mocap_pos and mocap_quat; or, from before the model was swapped, the poses themselves.
State = bytes | np.ndarray


class StateHistory:
    """After `mj_step` the user's body poses are a step old, so we run kinematics on a copy of `qpos`."""

    def __init__(self, model: mujoco.MjModel, data: mujoco.MjData, entities: Entities, ticks: int) -> None:
        self._model, self._entities, self._own = model, entities, mujoco.MjData(model)
        self._data, self._blow_ups = data, data.warning.number[_BLOW_UPS]
        # `record` runs after every step, on cold caches, where a memoryview costs a fraction of a NumPy call.
        self._qpos, self._counts = data.qpos.data, self._blow_ups.data
        self._mocap = (data.mocap_pos.data, data.mocap_quat.data) if model.nmocap else None
        self._known_blow_ups = self._counts.tolist()
        self._ring: deque[tuple[int, State]] = deque(maxlen=ticks + 3)

    def state(self) -> State:
        """Return the present state, or raise if it cannot be trusted."""
        if self._counts.tolist() != self._known_blow_ups:
            self.check_no_blow_up()
            self._known_blow_ups = self._counts.tolist()
        if not math.isfinite(sum(self._qpos)):
            raise self._not_finite()
        state = self._qpos.tobytes()
        return state + self._mocap[0] + self._mocap[1] if self._mocap else state

    def check_no_blow_up(self) -> None:
        if self._blow_ups.any():
            field = ("qpos", "qvel", "qacc")[int(np.argmax(self._blow_ups))]
            raise SimulationError(
                f"The simulation blew up: MuJoCo found a NaN or huge value in {field} "
                f"(BAD{field.upper()}), and its state no longer follows from the last. Shorten the timestep "
                "or soften the controls, then call mj_resetData and reset()."
            )

    def record(self, tick: int) -> None:
        """Note the state on a tick. Of two on one tick, the later counts."""
        state, counts = self._qpos.tobytes(), self._counts
        exponents = state[7::8]  # The top bytes. Seven ones mean a NaN, an infinity or a value past 1e303.
        if counts[0] or counts[1] or counts[2] or self._mocap or 0x7F in exponents or 0xFF in exponents:
            self._ring.append((tick, self.state()))
        else:
            self._ring.append((tick, state))

    def is_continuous(self, tick: int, ticks: int) -> bool:
        """Tell whether `tick()` saw the last `ticks` lead up to now, with no jump made by hand since."""
        if not self._ring or self._ring[-1][0] <= tick - ticks:
            return False
        last_tick, state = self._ring[-1]
        return last_tick < tick or np.array_equal(self.poses(state), self.poses(self.state()))

    def before(self, tick: int, ticks: int, knots_max: int = KNOTS_MAX) -> list[tuple[int, np.ndarray]]:
        """Return poses from the last state at or before `tick - ticks` up to, but without, `tick`."""
        knots: list[tuple[int, State]] = []
        for knot in self._earlier_than(tick):
            knots.append(knot)
            if knot[0] <= tick - ticks:
                break
        stride = math.ceil(len(knots) / knots_max) or 1
        return [(earlier, self.poses(state)) for earlier, state in knots[::-stride]]

    def motion(self, tick: int, ticks: int, knots_max: int) -> list[tuple[int, np.ndarray]]:
        """As `before`, for the present tick. Until its last jump, a tree of bodies stands where it landed."""
        if not (knots := self.before(tick, ticks, knots_max)):
            return []
        # One state more tells how fast things were as the first interval began.
        earlier = self.before(knots[0][0], (tick - knots[0][0]) // len(knots), 1)
        series = [*earlier, *knots, (tick, self.poses(self.state()))]
        instants, poses = (np.array(each) for each in zip(*series, strict=True))
        # Lights and cameras that track a body come after the bodies, and are trees of their own.
        bodies, entities = self._model.nbody, np.arange(poses.shape[1])
        trees = np.concatenate([self._model.body_rootid, entities[bodies:]])
        speeds = np.empty((len(entities), 2))
        speeds[:bodies] = np.linalg.norm(self.velocities().reshape(-1, 2, 3), axis=-1)
        speeds[bodies:] = speeds[:bodies].max(axis=0)
        is_root = (trees == entities) & (entities < bodies)
        jumps = find_jumps(instants, self._model.opt.timestep, poses, speeds, is_root)
        if not jumps.any():
            return knots
        intervals, jumpers = np.nonzero(jumps)
        landings = np.zeros(len(trees), int)  # By tree: the first instant after its last jump.
        np.maximum.at(landings, trees[jumpers], intervals + 1)
        held = poses[np.maximum(np.arange(len(series))[:, None], landings[trees]), entities]
        return [(knot[0], each) for knot, each in zip(knots, held[len(earlier) : -1], strict=True)]

    def mocap_track(self, body: int, tick: int) -> Iterator[tuple[int, bytes]]:
        """Yield a mocap body's pose on the present tick and on each before it, as seven float64."""
        model, index = self._model, self._model.body_mocapid[body]
        pos_at = 8 * (model.nq + 3 * index)
        quat_at = 8 * (model.nq + 3 * model.nmocap + 4 * index)
        yield tick, self._data.mocap_pos[index].tobytes() + self._data.mocap_quat[index].tobytes()
        for earlier, state in self._earlier_than(tick):
            if isinstance(state, np.ndarray):
                yield earlier, state[body].tobytes()
            else:
                yield earlier, state[pos_at : pos_at + 24] + state[quat_at : quat_at + 32]

    def velocities(self) -> np.ndarray:
        """Return (bodies, 6) in the world: linear at the body's origin, then angular.

        The last call of `poses` must have been for the present state.
        """
        model, own = self._model, self._own
        own.qvel = self._data.qvel
        mujoco.mj_comPos(model, own)
        mujoco.mj_comVel(model, own)
        # MuJoCo's spatial velocities are about the centre of mass of each tree.
        angular, lever = own.cvel[:, :3], own.xpos - own.subtree_com[model.body_rootid]
        return np.hstack([own.cvel[:, 3:] + np.cross(angular, lever), angular])

    def poses(self, state: State) -> np.ndarray:
        if isinstance(state, np.ndarray):
            return state
        own, values, nq = self._own, np.frombuffer(state), len(self._qpos)
        own.qpos = values[:nq]
        if self._mocap:
            end = nq + own.mocap_pos.size
            own.mocap_pos, own.mocap_quat = values[nq:end].reshape(-1, 3), values[end:].reshape(-1, 4)
        poses = self._entities.poses(own)
        if not math.isfinite(poses.sum()):
            raise self._not_finite()
        return poses

    @property
    def posed(self) -> mujoco.MjData:
        """Our own data, as the last call of `poses` left it."""
        return self._own

    def inherit(self, older: "StateHistory") -> None:
        """Carry on from another history. Bodies are matched by name, and new ones have stood still."""
        if older._model is self._model:
            self._ring.extend(older._ring)
            if older._data is self._data:
                self._known_blow_ups = older._known_blow_ups
            return
        places = {entity.name: n for n, entity in enumerate(older._entities.records) if entity.name}
        matched = {n: places[e.name] for n, e in enumerate(self._entities.records) if e.name in places}
        now = self.poses(self.state())
        for tick, state in older._ring:
            poses = now.copy()
            poses[list(matched)] = older.poses(state)[list(matched.values())]
            self._ring.append((tick, poses))

    def _earlier_than(self, tick: int) -> Iterator[tuple[int, State]]:
        """Yield the last state of each tick before this one, the newest first."""
        for knot in reversed(self._ring):
            if knot[0] < tick:
                tick = knot[0]
                yield knot

    def _not_finite(self) -> SimulationError:
        arrays = {name: getattr(self._data, name) for name in ("qpos", "mocap_pos", "mocap_quat")}
        bad = [
            f"data.{name}[{index}]"
            for name, a in arrays.items()
            for index in np.nonzero(~(np.abs(a) < 1e100))[0]
        ]
        return SimulationError(
            f"The state is not finite: {bad[0] if bad else 'a pose'} is NaN or infinite. "
            "Set a valid state, then call reset()."
        )
