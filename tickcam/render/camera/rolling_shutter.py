"""When each row is exposed, and how many instants of a rolling shutter's readout must be drawn."""

import math
from dataclasses import dataclass, replace

import numpy as np

from tickcam.calib.lens import lens_of
from tickcam.calib.specs import CameraSpec
from tickcam.geometry import transforms
from tickcam.geometry.transforms import Motion
from tickcam.render.backend import View

# Up to the limit on bands, nothing this far away or farther moves over a pixel from one instant to the next.
NEAREST_M = 0.5
BANDS_MAX = 64
STILL_PX = 0.02  # Bodies at rest tremble. Under this much in a readout, the world counts as still.


@dataclass(frozen=True)
class Instant:
    """The world at one row's time. Its colour fades out towards the rows of the instants on either side."""

    view: View  # With the poses of that time.
    top: int  # The first row that it colours. The arrays have an entry for each.
    weights: np.ndarray
    owned: np.ndarray  # The rows whose depth it gives.
    R_instant_row: np.ndarray  # (rows, 3, 3): how the camera has turned by each row's own time.


def band_count(spec: CameraSpec, motion: Motion, T_entity_camera: np.ndarray) -> int:
    """Return the number of gaps between the instants to draw: 0 for a still world."""
    start_s = -spec.readout_s
    times_s = np.append(start_s, motion.times_s[motion.times_s > start_s * (1 - 1e-6)])
    T_world_entities = transforms.transform_from_pose(motion.at(times_s))
    T_world_camera = T_world_entities[:, spec.entity] @ T_entity_camera
    # A body's point at distance d crosses the sky no faster than the body turns, plus the speed of the
    # camera in the body's frame over d. That holds whatever its shape.
    camera_in_entities = (transforms.invert(T_world_entities) @ T_world_camera[:, None, :, 3:])[..., :3, 0]
    shifts_m = np.linalg.norm(np.diff(camera_in_entities, axis=0), axis=-1)
    turns = np.linalg.norm(np.diff(T_world_entities[..., :3, :3], axis=0), axis=(-1, -2)) / math.sqrt(2)
    rates = (turns + shifts_m / max(NEAREST_M, spec.near_m)).max(axis=1) / np.diff(times_s)
    pixels = rates.max() * spec.readout_s * max(lens_of(spec.intrinsics).axial_focals())
    return math.ceil(min(pixels, BANDS_MAX, spec.intrinsics.height - 1)) if pixels > STILL_PX else 0


def whole_image(view: View) -> Instant:
    turns = np.broadcast_to(np.eye(3), (view.height, 3, 3))
    return Instant(view, 0, np.ones(view.height), np.ones(view.height, bool), turns)


def instants(spec: CameraSpec, view: View, motion: Motion, bands: int) -> list[Instant]:
    """Spread instants evenly from the top row's time to the stamp. All keep the headlight of `view`."""
    T_entity_camera = transforms.transform_from_pose((*spec.pos, *spec.quat_wxyz))
    places = np.linspace(0, bands, view.height)  # Of each row, in bands.
    carrier = Motion(motion.times_s, motion.poses[:, [spec.entity]])
    quats = carrier.at((places / bands - 1) * spec.readout_s)[:, 0, 3:]
    R_world_rows = transforms.rotation_from_quat(quats) @ T_entity_camera[:3, :3]
    poses = transforms.transform_from_pose(motion.at(np.linspace(-spec.readout_s, 0, bands + 1)))
    found = []
    for number, T_world_entities in enumerate(poses):
        rows = np.flatnonzero(np.abs(places - number) < 1)
        T_world_camera = T_world_entities[spec.entity] @ T_entity_camera
        found.append(
            Instant(
                view=replace(view, T_world_camera=T_world_camera, T_world_entities=T_world_entities),
                top=int(rows[0]),
                weights=1 - np.abs(places[rows] - number),
                owned=np.round(places[rows]) == number,
                R_instant_row=T_world_camera[:3, :3].T @ R_world_rows[rows],
            )
        )
    return found
