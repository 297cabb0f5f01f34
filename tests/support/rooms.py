"""Generated rooms and objects: a model, and a splat that lies exactly on it."""

import mujoco
import numpy as np
from scipy.spatial.transform import Rotation

from tests.support.splat_files import ply_bytes

# Centres and half sizes. The room is 4 m by 3 m, and its floor is at 0.
WALLS = {
    "east": ((2.05, 0, 1), (0.05, 1.5, 1)),
    "west": ((-2.05, 0, 1), (0.05, 1.5, 1)),
    "north": ((0, 1.55, 1), (2, 0.05, 1)),
    "south": ((0, -1.55, 1), (2, 0.05, 1)),
}
FURNITURE = {"bench": ((1.2, 1.1, 0.4), (0.8, 0.4, 0.4)), "chest": ((-1.3, -0.4, 0.25), (0.3, 0.5, 0.25))}
ROOM = WALLS | FURNITURE
CLUTTER = [
    ((0.2, -0.6, 0.2), (0.2, 0.15, 0.2)),
    ((1.0, 1.1, 0.85), (0.2, 0.1, 0.05)),
    ((-1, 1.3, 0.6), (0.3, 0.2, 0.6)),
]


def room_xml(boxes):
    bodies = "".join(
        f'<body pos="{" ".join(map(str, pos))}">'
        f'<geom name="{name}" type="box" group="3" size="{" ".join(map(str, half))}"/></body>'
        for name, (pos, half) in boxes.items()
    )
    return f'<mujoco><worldbody><geom name="floor" type="plane" size="0 0 1"/>{bodies}</worldbody></mujoco>'


def room_model(boxes):
    return mujoco.MjModel.from_xml_string(room_xml(boxes))


def room_surface(boxes, spacing=0.03, noise=0.001):
    """Return points and normals on the floor and on those faces of the boxes that show from in the room."""
    rng = np.random.default_rng(1)
    parts = []
    for pos, half in [((0, 0, -1), (2, 1.5, 1)), *boxes]:
        for normal in np.vstack([np.eye(3), -np.eye(3)]):
            spans = [
                [h * n] if n else np.arange(spacing / 2 - h, h, spacing)
                for h, n in zip(half, normal, strict=True)
            ]
            points = np.stack(np.meshgrid(*spans), -1).reshape(-1, 3) + pos
            parts.append(np.hstack([points, np.tile(normal, (len(points), 1))]))
    points, normals = np.hsplit(np.vstack(parts), 2)
    before = points + 0.001 * normals
    shown = (abs(before - (0, 0, 1)) < (2, 1.5, 1)).all(1)
    for pos, half in boxes:
        shown &= ~(abs(before - pos) < half).all(1)
    return (points + rng.normal(0, noise, points.shape))[shown], normals[shown]


def write_splat(path, points, normals, size=0.025, mean_type="f4"):
    """Write a PLY of flat, nearly opaque Gaussians."""
    normals = normals * np.where(normals[:, 2:] < 0, -1, 1)
    quats = np.column_stack([1 + normals[:, 2], -normals[:, 1], normals[:, 0], 0 * normals[:, 0]])
    columns = dict(zip("xyz", points.T, strict=True)) | {f"rot_{n}": quats[:, n] for n in range(4)}
    constants = {"opacity": 4, "f_dc_0": 0, "f_dc_1": 0, "f_dc_2": 0}
    constants |= {f"scale_{n}": np.log(size * share) for n, share in enumerate((1, 1, 0.02))}
    columns |= {name: np.full(len(points), value) for name, value in constants.items()}
    typed = {name: column.astype(mean_type if name in "xyz" else "f4") for name, column in columns.items()}
    path.write_bytes(ply_bytes({"vertex": typed}))
    return path


def write_moved(path, points, normals, seed, size=0.025):
    """Write the splat under a random similarity; return the moved points, and its rotation and scale."""
    rng = np.random.default_rng(seed)
    rotation = Rotation.random(random_state=rng)
    scale = rng.uniform(0.3, 3)
    moved = scale * rotation.apply(points) + rng.uniform(-5, 5, 3)
    write_splat(path, moved, rotation.apply(normals), size * scale)
    return moved, rotation, scale
