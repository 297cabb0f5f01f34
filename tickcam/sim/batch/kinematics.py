"""Poses each row of a batch: from `qpos` by forward kinematics, or from another simulator's body poses."""

import contextlib
import copy
from collections.abc import Iterator
from typing import Any

import mujoco
import numpy as np

from tickcam.errors import InputError
from tickcam.geometry import transforms
from tickcam.runtime.batch_arguments import QUAT_LENGTH_MIN, as_rows, check_quats, check_rows
from tickcam.scene.arrays import Arrays
from tickcam.sim.batch.fields import (
    BODY_FIELDS,
    CAMERA_POSE_FIELDS,
    SITE_FIELDS,
    TRACKING_FIELDS,
    RowValues,
)
from tickcam.sim.batch.trackers import Trackers
from tickcam.sim.model.entities import Entities
from tickcam.sim.visuals.deformables import DeformableMeshes
from tickcam.sim.visuals.geoms import local_poses

# A quaternion whose length is further than this from 1, as float32 leaves it, is normalized.
_UNIT_TOLERANCE = 1e-12


def checked_state(model: mujoco.MjModel, arguments: dict[str, Any]) -> Arrays:
    """Return the arrays that were given, by their names in `MjData`. The others are None."""
    given = {name: values for name, values in arguments.items() if values is not None}
    if given.keys() != {"xpos", "xquat"} and ("qpos" not in given or given.keys() & {"xpos", "xquat"}):
        raise InputError(
            "render takes either qpos, perhaps with mocap_pos and mocap_quat, or both xpos and xquat, which "
            f"hold the mocap bodies too. It was given {' and '.join(given) or 'none of them'}."
        )
    shapes = {
        "qpos": (model.nq,),
        "xpos": (model.nbody, 3),
        "xquat": (model.nbody, 4),
        "mocap_pos": (model.nmocap, 3),
        "mocap_quat": (model.nmocap, 4),
    }
    state = {}
    count = None
    for name, values in given.items():
        state[name] = as_rows(values, name, shapes[name], count)
        count = len(state[name])
        if name.endswith("quat"):
            check_quats(state[name], name)
    if "qpos" in state:
        _check_joint_quats(model, state["qpos"])
    return state


def _check_joint_quats(model: mujoco.MjModel, qpos: np.ndarray) -> None:
    """MuJoCo would take a zero quaternion for no rotation, and so draw a row that was never filled in."""
    is_free = model.jnt_type == mujoco.mjtJoint.mjJNT_FREE.value
    is_ball = model.jnt_type == mujoco.mjtJoint.mjJNT_BALL.value
    starts = (model.jnt_qposadr + 3 * is_free)[is_free | is_ball]
    is_valid = np.ones(qpos.shape, bool)
    is_valid[:, starts] = np.linalg.norm(qpos[:, starts[:, None] + np.arange(4)], axis=-1) >= QUAT_LENGTH_MIN
    check_rows(is_valid, qpos, "qpos", "free of zero quaternions (w is 1 for no rotation)")


class BatchKinematics:
    """Runs MuJoCo row by row, on a model of its own into which each row's overrides are written."""

    def __init__(self, model: mujoco.MjModel) -> None:
        self._model = copy.copy(model)
        self._data = mujoco.MjData(self._model)
        self._entities = Entities(self._model)
        self._trackers = Trackers(model)
        self._has_trackers = len(self._entities.records) > model.nbody
        self._mocap_bodies = np.argsort(model.body_mocapid)[model.nbody - model.nmocap :]
        flags = (getattr(self._model, f"{kind}_sameframe") for kind in ("body", "geom", "site"))
        self._same_frames = [(each, each.copy()) for each in flags]
        self._written: set[str] = set()  # The fields of the model that may hold an earlier row's values.

    def poses(
        self, state: Arrays, values: RowValues, deformables: DeformableMeshes
    ) -> tuple[np.ndarray, tuple[bytes, ...]]:
        """Return (rows, entities, 7) poses, and the surfaces of the deformables, row by row."""
        from_qpos = "qpos" in state
        if from_qpos:
            data_fields = self._mocap_defaults(values) | state
        else:
            xquat = _normalized(state["xquat"])
            if not deformables.records:
                bodies = np.concatenate([state["xpos"], xquat], axis=-1)
                return np.concatenate([bodies, self._trackers.poses(bodies, values)], axis=1), ()
            data_fields = self._frames(state["xpos"], xquat, values)
        writes = [(getattr(self._data, name), rows) for name, rows in data_fields.items() if rows.size]
        writes += self._model_writes(values)
        if not (self._has_trackers or deformables.records):
            return self._body_poses(writes, values.count), ()

        poses = np.empty((values.count, len(self._entities.records), 7))
        surfaces: list[bytes] = []
        for row in range(values.count):
            for target, rows in writes:
                target[...] = rows[row]
            if from_qpos:
                mujoco.mj_kinematics(self._model, self._data)
            poses[row] = self._entities.poses_after_kinematics(self._data)
            surfaces += deformables.surfaces(self._data)
        return poses, tuple(surfaces)

    def _body_poses(self, writes: list[tuple[np.ndarray, np.ndarray]], count: int) -> np.ndarray:
        """As the loop in `poses`, for a model that has only bodies. It makes no call that it can spare."""
        model, data = self._model, self._data
        row_xpos, row_xquat = data.xpos, data.xquat
        varying = []
        for target, rows in writes:
            target[...] = rows[0]
            if rows.strides[0]:
                varying.append((target, rows))
        xpos, xquat = bytearray(), bytearray()  # Appending bytes is quicker than assigning to a row.
        with self._without_part_frames():
            for row in range(count):
                for target, rows in varying:
                    target[...] = rows[row]
                mujoco.mj_kinematics(model, data)
                xpos += row_xpos.tobytes()
                xquat += row_xquat.tobytes()
        return np.concatenate(
            [np.frombuffer(each).reshape(count, model.nbody, -1) for each in (xpos, xquat)], -1
        )

    @contextlib.contextmanager
    def _without_part_frames(self) -> Iterator[None]:
        """Have MuJoCo copy each body's frame to its inertia, geoms and sites, and not work theirs out."""
        try:
            for flags, _ in self._same_frames:
                flags[:] = mujoco.mjtSameFrame.mjSAMEFRAME_BODY.value
            yield
        finally:
            for flags, compiled in self._same_frames:
                flags[:] = compiled

    def _mocap_defaults(self, values: RowValues) -> Arrays:
        """As in a new `MjData`, a mocap body starts at its `body_pos` and `body_quat`."""
        if not len(self._mocap_bodies):
            return {}
        return {
            f"mocap_{part}": values.of_parts(f"body_{part}", self._mocap_bodies) for part in ("pos", "quat")
        }

    def _model_writes(self, values: RowValues) -> list[tuple[np.ndarray, np.ndarray]]:
        """Return the arrays of the model that need each row's values, and those values."""
        fields = [*BODY_FIELDS, *SITE_FIELDS]
        if self._has_trackers:
            fields += [*TRACKING_FIELDS, *CAMERA_POSE_FIELDS, "light_pos", "light_dir"]
        varying = values.given.keys() & fields
        for name in self._written - varying:
            getattr(self._model, name)[...] = values[name][0]
        self._written = varying
        return [(getattr(self._model, name), values[name]) for name in varying]

    def _frames(self, xpos: np.ndarray, xquat: np.ndarray, values: RowValues) -> Arrays:
        """Return what `mj_kinematics` derives from body poses, as far as trackers and deformables need it."""
        model = self._model
        R_world_body = transforms.rotation_from_quat(xquat)
        frames = {
            "xpos": xpos,
            "xquat": xquat,
            "xmat": R_world_body.reshape(len(xpos), -1, 9),
            "xipos": xpos + (R_world_body @ model.body_ipos[..., None])[..., 0],
        }
        # A tendon runs through sites, and wraps around geoms.
        stated = {
            "site": (values["site_pos"], values["site_quat"]),
            "geom": (model.geom_pos, model.geom_quat),
        }
        for kind, (pos, quat) in stated.items():
            bodies = getattr(model, f"{kind}_bodyid")
            pos, quat = local_poses(model, kind, np.arange(len(bodies)), pos, quat)
            R_world_part = R_world_body[:, bodies] @ transforms.rotation_from_quat(quat)
            frames[f"{kind}_xpos"] = xpos[:, bodies] + (R_world_body[:, bodies] @ pos[..., None])[..., 0]
            frames[f"{kind}_xmat"] = R_world_part.reshape(len(xpos), len(bodies), 9)
        return frames


def _normalized(quats: np.ndarray) -> np.ndarray:
    """Unit quaternions keep their bits, so that MuJoCo's own `xquat` gives the samples of its `qpos`."""
    lengths = np.sqrt(np.einsum("...i,...i->...", quats, quats))
    return quats / np.where(np.abs(lengths - 1) > _UNIT_TOLERANCE, lengths, 1)[..., None]
