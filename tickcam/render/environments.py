"""Decodes and validates what each environment of a frame has in place of the manifest's values."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from msgspec.structs import asdict, replace

from tickcam.calib.intrinsics import COEFFICIENT_MAX, Intrinsics
from tickcam.calib.lens_models import LENS_MODELS
from tickcam.calib.specs import CameraSpec
from tickcam.errors import InputError, ProtocolError
from tickcam.geometry import transforms
from tickcam.render.backend import Overrides
from tickcam.render.view_batch import LIGHT_FIELDS, EnvironmentBatch
from tickcam.scene.arrays import Arrays, unpack
from tickcam.scene.world import Deformable, Geom, Light
from tickcam.sync.messages import DISTORTION_MAX, OVERRIDES, WorldManifest, WorldStateFrame

_LIGHT_PREFIX = "light_"
_CAMERA_OVERRIDES = ("sensor_intrinsics", "sensor_distortion", "sensor_gains")


@dataclass(frozen=True)
class Environment:
    overrides: Overrides | None  # None where the scene looks as in the manifest.
    mounts: dict[str, np.ndarray]  # `T_entity_sensor` by sensor; empty where they are the manifest's.
    cameras: dict[str, CameraSpec]  # With this environment's lenses and gains; empty likewise.


def environments_of(frame: WorldStateFrame, manifest: WorldManifest) -> list[Environment]:
    """Deformables count as geoms here, numbered after the manifest's own."""
    arrays = checked_overrides(frame, manifest)
    mounts = _mounts(arrays.pop("sensor_pose", None), manifest, frame.environments)
    camera_arrays = {name: arrays.pop(name) for name in _CAMERA_OVERRIDES if name in arrays}
    environments = []
    for index in range(frame.environments):
        values = {name: array[index] for name, array in arrays.items()}
        meshes = deformed_meshes(frame, manifest, index)
        overrides = _overrides(values, meshes, manifest) if values or meshes else None
        cameras = _cameras(camera_arrays, index, manifest) if camera_arrays else {}
        environments.append(Environment(overrides, mounts[index], cameras))
    return environments


def environment_batch_of(
    frame: WorldStateFrame, manifest: WorldManifest, arrays: Arrays, as_loaded: EnvironmentBatch
) -> EnvironmentBatch:
    """As the overrides of `environments_of`, from the frame's `checked_overrides`."""
    count = frame.environments
    deforms = manifest.deformables or frame.surfaces
    if count == 1 and not arrays and not deforms:
        return as_loaded

    def given(name: str, loaded: np.ndarray) -> np.ndarray:
        return arrays[name] if name in arrays else loaded.repeat(count, axis=0)

    geoms = len(manifest.geoms)
    colors = [given("geom_rgba", as_loaded.geom_rgba[:, :geoms])]
    colors.append(given("deformable_rgba", as_loaded.geom_rgba[:, geoms:]))
    lights = [given(_LIGHT_PREFIX + name, as_loaded.lights[:, :, n]) for n, name in enumerate(LIGHT_FIELDS)]
    return EnvironmentBatch(
        geom_rgba=np.concatenate(colors, axis=1),
        lights=np.stack(lights, axis=2),
        splat_tints=given("splat_tint", as_loaded.splat_tints).copy(),  # Numba compiles again for read-only.
        meshes=[deformed_meshes(frame, manifest, row) for row in range(count)] if deforms else [{}] * count,
    )


def deformed_meshes(frame: WorldStateFrame, manifest: WorldManifest, environment: int) -> dict[int, Arrays]:
    """Return `Overrides.meshes`."""
    count = len(manifest.deformables)
    if len(frame.surfaces) != count * frame.environments:
        expected = count * frame.environments
        raise ProtocolError(f"The frame shapes {len(frame.surfaces)} of {expected} deformables.")
    surfaces = frame.surfaces[environment * count : (environment + 1) * count]
    return {index: unpack(surface) for index, surface in enumerate(surfaces, len(manifest.geoms))}


def check_cameras(arrays: Arrays, manifest: WorldManifest) -> None:
    """Refuse the lenses and gains that `environments_of` would, without making each environment's camera."""
    arrays = {name: arrays[name] for name in _CAMERA_OVERRIDES if name in arrays}
    suspects: set[int] = set()
    for column, spec in enumerate(manifest.sensors if arrays else ()):
        if isinstance(spec, CameraSpec):
            suspects |= _suspect_rows(spec, {name: array[:, column] for name, array in arrays.items()})
    for environment in sorted(suspects):
        _cameras(arrays, environment, manifest)


def _suspect_rows(spec: CameraSpec, arrays: Arrays) -> set[int]:
    rows = set()
    if "sensor_intrinsics" in arrays:
        rows.update(np.nonzero(arrays["sensor_intrinsics"][:, :2] <= 0)[0].tolist())
    if "sensor_gains" in arrays:
        rows.update(np.nonzero(arrays["sensor_gains"] < 0)[0].tolist())
    if "sensor_distortion" in arrays:
        model = LENS_MODELS[spec.intrinsics.model]
        count = len(model.coefficient_names)
        limits = np.where(np.arange(DISTORTION_MAX) < count, COEFFICIENT_MAX, 0)
        rows.update(np.nonzero(np.abs(arrays["sensor_distortion"]) > limits)[0].tolist())
        for row, coefficients in enumerate(arrays["sensor_distortion"][:, :count].tolist()):
            try:
                model.check_coefficients(coefficients)
            except ValueError:
                rows.add(row)
    return rows


def checked_overrides(frame: WorldStateFrame, manifest: WorldManifest) -> Arrays:
    arrays = unpack(frame.overrides) if frame.overrides else {}
    for name, array in arrays.items():
        if name not in OVERRIDES:
            raise ProtocolError(f"A frame cannot override {name!r}; it can {', '.join(OVERRIDES)}.")
        field, width = OVERRIDES[name]
        shape = (frame.environments, len(getattr(manifest, field)), width)
        if array.shape != shape or array.dtype != np.float64:
            found = f"{array.dtype} of shape {array.shape}"
            raise ProtocolError(f"The override {name} must be float64 of shape {shape}, not {found}.")
        valid = np.isfinite(array).all(axis=(1, 2))
        if name == "sensor_pose":
            valid &= np.abs(array[..., 3:]).max(axis=2).all(axis=1)
        if not valid.all():
            fault = "is not finite, or has a zero quaternion"
            raise ProtocolError(f"The override {name} of environment {valid.argmin()} {fault}.")
    return arrays


def _mounts(poses: np.ndarray | None, manifest: WorldManifest, count: int) -> list[dict[str, np.ndarray]]:
    if poses is None:
        return [{}] * count
    # With an axis of its own, each pose rounds as one that is converted alone.
    T_entity_sensors = transforms.transform_from_pose(poses[:, :, None])[:, :, 0]
    names = [spec.name for spec in manifest.sensors]
    return [dict(zip(names, each, strict=True)) for each in T_entity_sensors]


def _cameras(arrays: Arrays, environment: int, manifest: WorldManifest) -> dict[str, CameraSpec]:
    cameras = {}
    for index, spec in enumerate(manifest.sensors):
        if isinstance(spec, CameraSpec):
            values = {name: array[environment, index].tolist() for name, array in arrays.items()}
            try:
                cameras[spec.name] = _camera(spec, values)
            except InputError as error:
                raise ProtocolError(f"Camera {spec.name!r} of environment {environment}: {error}") from None
    return cameras


def _camera(spec: CameraSpec, values: dict[str, list[float]]) -> CameraSpec:
    lens = spec.intrinsics
    lens_fields: dict[str, Any] = {}
    if "sensor_intrinsics" in values:
        lens_fields.update(zip(("fx", "fy", "cx", "cy"), values["sensor_intrinsics"], strict=True))
    if coefficients := values.get("sensor_distortion"):
        count = len(LENS_MODELS[lens.model].coefficient_names)
        # `Intrinsics` refuses more than the model has, unless they are a sensor's tilt.
        lens_fields["distortion"] = tuple(coefficients if any(coefficients[count:]) else coefficients[:count])
    if lens_fields:
        lens = Intrinsics(**asdict(lens) | lens_fields)
    red, green, blue = values.get("sensor_gains", spec.gains)
    if min(red, green, blue) < 0:
        raise InputError(f"sensor_gains must be 0 or more, not {(red, green, blue)}.")
    return replace(spec, intrinsics=lens, gains=(red, green, blue))


def _overrides(values: Arrays, meshes: dict[int, Arrays], manifest: WorldManifest) -> Overrides:
    return Overrides(
        geom_rgba=_colors(values, manifest),
        lights=_lights(values, manifest),
        splat_tints=values.get("splat_tint"),
        meshes=meshes,
    )


def _colors(values: Arrays, manifest: WorldManifest) -> np.ndarray | None:
    """Return the colours of the geoms and then of the deformables, if either have any of their own."""
    if not manifest.deformables:
        return values.get("geom_rgba")
    groups: dict[str, tuple[Geom | Deformable, ...]] = {
        "geom_rgba": manifest.geoms,
        "deformable_rgba": manifest.deformables,
    }
    if not groups.keys() & values.keys():
        return None
    parts = [
        values[name] if name in values else [manifest.materials[each.material].rgba for each in group]
        for name, group in groups.items()
    ]
    return np.concatenate([np.reshape(part, (-1, 4)) for part in parts], dtype=np.float64)


def _lights(values: Arrays, manifest: WorldManifest) -> tuple[Light, ...] | None:
    fields = {
        name.removeprefix(_LIGHT_PREFIX): array.tolist()
        for name, array in values.items()
        if name.startswith(_LIGHT_PREFIX)
    }
    if not fields:
        return None
    return tuple(
        replace(light, **{field: tuple(rows[index]) for field, rows in fields.items()})
        for index, light in enumerate(manifest.lights)
    )
