"""The fields that may differ between the rows of a batch, and their values in one call."""

import operator
from collections.abc import Mapping
from typing import Any

import mujoco
import numpy as np

from tickcam.calib.lens_models import LENS_MODELS
from tickcam.calib.mount import MountedSensor, mount_transform
from tickcam.calib.specs import CameraSpec
from tickcam.errors import InputError
from tickcam.geometry import transforms
from tickcam.runtime.batch_arguments import as_rows, check_quats, check_rows
from tickcam.runtime.source import CompiledScene
from tickcam.scene.arrays import Arrays

COLORED_KINDS = ("geom", "site", "flex", "skin", "tendon")
LIGHT_COLORS = ("ambient", "diffuse", "specular")

# Groups of `MjModel`'s fields.
COLOR_FIELDS = (*(f"{kind}_rgba" for kind in COLORED_KINDS), "mat_rgba")
LIGHT_FIELDS = (
    *("light_pos", "light_dir", "light_active"),
    *(f"light_{color}" for color in LIGHT_COLORS),
    *(f"vis.headlight.{color}" for color in LIGHT_COLORS),
)
BODY_FIELDS = ("body_pos", "body_quat")
SITE_FIELDS = ("site_pos", "site_quat")
CAMERA_POSE_FIELDS = ("cam_pos", "cam_quat")
CAMERA_LENS_FIELDS = ("cam_fovy", "cam_intrinsic")
# MuJoCo places a light or camera that tracks a body by these, and not by its `pos` and rotation.
TRACKING_FIELDS = ("light_pos0", "light_poscom0", "light_dir0", "cam_pos0", "cam_poscom0", "cam_mat0")
MODEL_FIELDS = (
    *COLOR_FIELDS,
    *LIGHT_FIELDS,
    *BODY_FIELDS,
    *SITE_FIELDS,
    *CAMERA_POSE_FIELDS,
    *CAMERA_LENS_FIELDS,
    *TRACKING_FIELDS,
)


def model_field(model: mujoco.MjModel, name: str) -> np.ndarray:
    return operator.attrgetter(name)(model)


def default_values(
    model: mujoco.MjModel, sensors: Mapping[str, MountedSensor], scene: CompiledScene
) -> Arrays:
    """Return each field's value in the model, the rig or the scene, read-only."""
    cameras = [spec for spec in scene.rendered_specs if isinstance(spec, CameraSpec)]
    lenses = [spec.intrinsics for spec in cameras]
    distortion = np.zeros((len(lenses), max((len(lens.distortion) for lens in lenses), default=0)))
    for row, lens in zip(distortion, lenses, strict=True):
        row[: len(lens.distortion)] = lens.distortion
    values = {name: model_field(model, name).copy() for name in MODEL_FIELDS} | {
        "mount_pos": np.array([sensor.pos for sensor in sensors.values()], np.float64),
        "mount_quat": np.array([_mount_quat(sensor) for sensor in sensors.values()], np.float64),
        "lens_intrinsics": _table([(lens.fx, lens.fy, lens.cx, lens.cy) for lens in lenses], 4),
        "lens_distortion": distortion,
        "lens_gains": _table([spec.gains for spec in cameras], 3),
        "splat_tint": _table([splat.tint for splat in scene.world.splats], 3),
    }
    for array in values.values():
        array.flags.writeable = False
    return values


def _table(rows: list[Any], width: int) -> np.ndarray:
    return np.array(rows, np.float64).reshape(-1, width)


def _mount_quat(sensor: MountedSensor) -> transforms.Quat:
    """Return the `quat_wxyz` that gives a sensor the rotation that it has, however that was stated."""
    R = mount_transform(sensor)[:3, :3]
    return sensor.quat_wxyz or transforms.quat_from_rotation(
        R @ transforms.R_MOUNT_OPTICAL if sensor.axes == "optical" else R
    )


class RowValues:
    """Every field's value in each row: the override where there is one, and else the default."""

    def __init__(self, defaults: Arrays, given: Arrays, count: int) -> None:
        self.given = given
        self.count = count
        self._defaults = defaults

    def __getitem__(self, name: str) -> np.ndarray:
        if name in self.given:
            return self.given[name]
        return self._repeated(self._defaults[name])

    def of_parts(self, name: str, ids: np.ndarray) -> np.ndarray:
        """Return `self[name][:, ids]`, without copying a default for each row."""
        if name in self.given:
            return self.given[name].take(ids, axis=1)
        return self._repeated(self._defaults[name].take(ids, axis=0))

    def _repeated(self, default: np.ndarray) -> np.ndarray:
        """A stride of 0 repeats it. `np.broadcast_to` does the same, at five times the cost."""
        return np.ndarray((self.count, *default.shape), default.dtype, default, strides=(0, *default.strides))

    def varies(self, *names: str) -> bool:
        return not self.given.keys().isdisjoint(names)

    def select(self, rows: slice) -> "RowValues":
        given = {name: array[rows] for name, array in self.given.items()}
        return RowValues(self._defaults, given, rows.stop - rows.start)


def checked_overrides(overrides: Any, defaults: Arrays, scene: CompiledScene, count: int) -> RowValues:
    """Each override takes its field's type, so it is rounded as it would be if written into the model."""
    if not isinstance(overrides, Mapping | None):
        raise InputError(f"overrides must map the names of fields to arrays, not {overrides!r:.200}.")
    given = {}
    for name, values in (overrides or {}).items():
        if name not in defaults:
            raise InputError(
                f"overrides names {name!r}, which cannot vary between environments. "
                f"These can: {', '.join(defaults)}."
            )
        label = f"overrides[{name!r}]"
        given[name] = as_rows(values, label, defaults[name].shape, count, defaults[name].dtype)
        _check_range(name, given[name], label)
    if "lens_distortion" in given:
        _check_distortion(given["lens_distortion"], scene)
    return RowValues(defaults, given, count)


def _check_range(name: str, array: np.ndarray, label: str) -> None:
    if name.endswith("_quat"):
        check_quats(array, label)
    elif name in ("light_dir", "light_dir0"):
        check_rows(np.abs(array).max(axis=-1) > 0, array, label, "directions other than zero")
    elif name in ("splat_tint", "lens_gains"):
        check_rows(array >= 0, array, label, "0 or more")
    elif name == "lens_intrinsics":
        check_rows(array[..., :2] > 0, array, label, "(fx, fy, cx, cy) with fx and fy above 0")


def _check_distortion(distortion: np.ndarray, scene: CompiledScene) -> None:
    label = "overrides['lens_distortion']"
    cameras = (spec for spec in scene.rendered_specs if isinstance(spec, CameraSpec))
    for column, spec in enumerate(cameras):
        lens = spec.intrinsics
        for row, values in enumerate(distortion[:, column].tolist()):
            try:
                if any(values[len(lens.distortion) :]):
                    raise ValueError(
                        f"0 after the {len(lens.distortion)} coefficients of its {lens.model} lens"
                    )
                LENS_MODELS[lens.model].check_coefficients(tuple(values[: len(lens.distortion)]))
            except ValueError as requirement:
                raise InputError(
                    f"{label} of camera {spec.name!r} must be {requirement}, but row {row} is {values}."
                ) from None
