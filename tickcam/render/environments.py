"""Decodes and validates what each environment of a frame has in place of the manifest's values."""

from dataclasses import dataclass

import numpy as np
from msgspec.structs import replace

from tickcam.errors import ProtocolError
from tickcam.geometry import transforms
from tickcam.render.backend import Overrides
from tickcam.scene.arrays import Arrays, unpack
from tickcam.scene.world import Light
from tickcam.sync.messages import OVERRIDES, WorldManifest, WorldStateFrame

_LIGHT_PREFIX = "light_"


@dataclass(frozen=True)
class Environment:
    overrides: Overrides | None  # None where the scene looks as in the manifest.
    mounts: dict[str, np.ndarray]  # `T_entity_sensor` by sensor; empty where they are the manifest's.


def environments_of(frame: WorldStateFrame, manifest: WorldManifest) -> list[Environment]:
    """Deformables count as geoms here, numbered after the manifest's own."""
    count = len(manifest.deformables)
    if len(frame.surfaces) != count * frame.environments:
        expected = count * frame.environments
        raise ProtocolError(f"The frame shapes {len(frame.surfaces)} of {expected} deformables.")
    arrays = _checked_overrides(frame, manifest)
    environments = []
    for index in range(frame.environments):
        values = {name: array[index] for name, array in arrays.items()}
        poses = values.pop("sensor_pose", ())
        sensors = zip(manifest.sensors, poses, strict=False)
        mounts = {spec.name: transforms.transform_from_pose(pose) for spec, pose in sensors}
        surfaces = frame.surfaces[index * count : (index + 1) * count]
        overrides = _overrides(values, surfaces, manifest) if values or surfaces else None
        environments.append(Environment(overrides, mounts))
    return environments


def _checked_overrides(frame: WorldStateFrame, manifest: WorldManifest) -> Arrays:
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


def _overrides(values: Arrays, surfaces: tuple[bytes, ...], manifest: WorldManifest) -> Overrides:
    geom_rgba = values.get("geom_rgba")
    if geom_rgba is not None and manifest.deformables:
        unchanged = [manifest.materials[each.material].rgba for each in manifest.deformables]
        geom_rgba = np.concatenate([geom_rgba, unchanged])
    return Overrides(
        geom_rgba=geom_rgba,
        lights=_lights(values, manifest),
        splat_tints=values.get("splat_tint"),
        meshes={index: unpack(surface) for index, surface in enumerate(surfaces, len(manifest.geoms))},
    )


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
