"""Splits a rolling shutter's readout into bands of rows, each of which is drawn at one instant."""

import math
from dataclasses import dataclass, replace

import numpy as np

from tickcam.calib.lens import lens_of
from tickcam.calib.specs import CameraSpec
from tickcam.geometry import transforms
from tickcam.geometry.transforms import Motion
from tickcam.render.backend import View

# Bands are spaced so that nothing this far away or farther moves over a pixel between two of their instants.
NEAREST_M = 0.5
BANDS_MAX = 65
STILL_PX = 0.02  # Bodies at rest jitter. With less motion than this in a readout, the world counts as still.


@dataclass(frozen=True)
class ShutterBand:
    """The rows around one instant. Its colour is cross-faded with that of the bands above and below."""

    top: int  # The first row that it colours. The arrays have an entry for each such row.
    weights: np.ndarray
    gives_depth: np.ndarray  # bool: the rows for which it is the nearest instant.
    R_band_row: np.ndarray  # (rows, 3, 3): the camera's rotation from the instant to each row's own time.


def global_shutter(height: int) -> ShutterBand:
    rotations = np.broadcast_to(np.eye(3), (height, 3, 3))
    return ShutterBand(0, np.ones(height), np.ones(height, bool), rotations)


def split_readout(
    spec: CameraSpec, view: View, motion: Motion, T_entity_camera: np.ndarray
) -> tuple[list[View], list[ShutterBand]]:
    """Return views and their bands at even steps from the top row's time to the stamp; none in a still world.

    They all keep the headlight of `view`.
    """
    steps = _step_count(spec, motion, T_entity_camera)
    if not steps:
        return [], []
    row_steps = np.linspace(0, steps, view.height)  # Each row's time, in steps from the top row's.
    mount_motion = Motion(motion.times_s, motion.poses[:, [spec.entity]])
    quats = mount_motion.at((row_steps / steps - 1) * spec.readout_s)[:, 0, 3:]
    R_world_rows = transforms.rotation_from_quat(quats) @ T_entity_camera[:3, :3]
    poses = transforms.transform_from_pose(motion.at(np.linspace(-spec.readout_s, 0, steps + 1)))
    views = []
    bands = []
    for step, T_world_entities in enumerate(poses):
        rows = np.flatnonzero(np.abs(row_steps - step) < 1)
        T_world_camera = T_world_entities[spec.entity] @ T_entity_camera
        views.append(replace(view, T_world_camera=T_world_camera, T_world_entities=T_world_entities))
        bands.append(
            ShutterBand(
                top=int(rows[0]),
                weights=1 - np.abs(row_steps[rows] - step),
                gives_depth=np.round(row_steps[rows]) == step,
                R_band_row=T_world_camera[:3, :3].T @ R_world_rows[rows],
            )
        )
    return views, bands


def _step_count(spec: CameraSpec, motion: Motion, T_entity_camera: np.ndarray) -> int:
    """Return one less than the number of instants to draw."""
    start_s = -spec.readout_s
    times_s = np.append(start_s, motion.times_s[motion.times_s > start_s * (1 - 1e-6)])
    T_world_entities = transforms.transform_from_pose(motion.at(times_s))
    T_world_camera = T_world_entities[:, spec.entity] @ T_entity_camera
    # Whatever a body's shape, the direction to a point of it at distance d turns no faster than the body
    # does, plus the camera's speed in the body's frame over d.
    camera_in_entities = (transforms.invert(T_world_entities) @ T_world_camera[:, None, :, 3:])[..., :3, 0]
    shifts_m = np.linalg.norm(np.diff(camera_in_entities, axis=0), axis=-1)
    angles = np.linalg.norm(np.diff(T_world_entities[..., :3, :3], axis=0), axis=(-1, -2)) / math.sqrt(2)
    rates = (angles + shifts_m / max(NEAREST_M, spec.near_m)).max(axis=1) / np.diff(times_s)
    pixels = rates.max() * spec.readout_s * max(lens_of(spec.intrinsics).axial_focals())
    return math.ceil(min(pixels, BANDS_MAX - 1, spec.intrinsics.height - 1)) if pixels > STILL_PX else 0
