"""The geoms or the splats of a world as one table, and the tree over them that each cast builds."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tickcam.geometry import transforms
from tickcam.render import primitives
from tickcam.render.height_grid import HeightGrid
from tickcam.render.kernels.jit import inline, kernel
from tickcam.render.kernels.pointers import Pointer, Record, borrow, int_pointer
from tickcam.render.kernels.simd import LANES
from tickcam.render.kernels.vec3 import Float3, add, as_vec3, dot, rotate
from tickcam.render.rays import bvh
from tickcam.render.rays.motion import LINK, STILL, Shot, Tracks
from tickcam.scene.world import Geom, PlacedSplat

TREE = -1  # The shape of a mesh or a splat.

# A moving instance has its own bounds in each slice of a sweep. More slices are tighter, but cost a fit each.
_SLICES_MAX = 10

_INSTANCE = np.dtype(
    [
        ("object", "i4"),
        ("entity", "i4"),
        ("shape", "i8"),
        ("size", "f4", 3),
        ("albedo", "f4", 3),  # What each of red, green and blue adds to the intensity.
        ("nodes", "i8"),  # The addresses of its tree.
        ("leaves", "i8"),
        ("grid_vertices", "i8"),  # These three are 0 for all but a height field.
        ("grid_columns", "i8"),
        ("grid_points", "i8"),
        ("T_local_entity", "f8", (3, 4)),
        ("box", "f8", (4, 3)),  # In the entity's frame: three half-edges and the centre.
    ],
    align=True,
)
_CENTRE = 3


class Part(NamedTuple):
    """A geom or a splat, with what its assets add."""

    source: Geom | PlacedSplat
    albedo: np.ndarray  # (3,)
    tree: bvh.Tree | None  # None for a primitive.
    grid: HeightGrid | None = None


class Stage(NamedTuple):
    """The instances as one cast sees them."""

    instances: np.ndarray  # (instances,) of _INSTANCE.
    links: np.ndarray  # (instances,) of LINK, to each one's own frame.
    endless: np.ndarray  # int32: the instances that no box holds.
    nodes: np.ndarray  # (slices, nodes, 7, 8); no slices if no instance is in the tree.
    of_leaf: np.ndarray  # int32: the instance that each leaf is.
    slice_of_knot: np.ndarray  # (knots,) int64.


def _local_bounds(part: Part) -> tuple[Sequence[float], Sequence[float]] | np.ndarray:
    if part.tree:
        return part.tree.bounds
    assert isinstance(part.source, Geom)
    x, y, z = primitives.half_extents(part.source.shape, part.source.size)
    return (-x, -y, -z), (x, y, z)


class Instances:
    def __init__(self, parts: Sequence[Part]) -> None:
        self._trees = [part.tree for part in parts]  # The table holds only their addresses.
        self._grids = [part.grid for part in parts]
        self._table = table = np.zeros(len(parts), _INSTANCE)
        self._endless = np.zeros(len(parts), bool)
        if not parts:
            return
        sources = [part.source for part in parts]
        table["object"], table["entity"] = [s.object for s in sources], [s.entity for s in sources]
        table["shape"] = [primitives.SHAPE_CODES.get(getattr(s, "shape", ""), TREE) for s in sources]
        table["size"] = [getattr(s, "size", transforms.ORIGIN) for s in sources]
        table["albedo"] = [part.albedo for part in parts]
        table["nodes"] = [each.nodes.ctypes.data if each else 0 for each in self._trees]
        table["leaves"] = [each.leaves.ctypes.data if each else 0 for each in self._trees]
        table["grid_vertices"] = [grid.vertices.ctypes.data if grid else 0 for grid in self._grids]
        table["grid_columns"] = [grid.columns if grid else 0 for grid in self._grids]
        table["grid_points"] = [grid.points if grid else 0 for grid in self._grids]

        T_entity_local = transforms.transform_from_pose([(*s.pos, *s.quat_wxyz) for s in sources])
        scales = np.reshape([getattr(s, "scale", 1.0) for s in sources], (-1, 1, 1))
        table["T_local_entity"] = transforms.invert(T_entity_local)[:, :3] / scales
        bounds = np.array([_local_bounds(part) for part in parts], np.float64)
        self._endless[:] = ~np.isfinite(bounds).all(axis=(1, 2))
        bounds[self._endless] = 0
        axes = T_entity_local[:, :3, :3].swapaxes(1, 2) * scales
        table["box"][:, :_CENTRE] = axes * (bounds[:, 1] - bounds[:, 0])[..., None] / 2
        table["box"][:, _CENTRE] = T_entity_local[:, :3, 3] + (bounds.mean(axis=1)[:, None] @ axes)[:, 0]

    def __len__(self) -> int:
        return len(self._table)

    def stage(self, tracks: Tracks, ignored: Sequence[int]) -> Stage:
        """Place the instances for one cast, and build a tree over those that are not ignored."""
        shown = np.isin(self._table["object"], list(ignored), invert=True) if len(ignored) else True
        endless = np.flatnonzero(self._endless & shown).astype(np.int32)
        boxed = np.flatnonzero(~self._endless & shown).astype(np.int32)
        links = np.empty(len(self), LINK)
        _link(self._table, tracks, links)
        knots = len(tracks.times_s)
        steps_per_slice = math.ceil(knots / (_SLICES_MAX if tracks.steps.size else 1))
        slice_of_knot = np.arange(knots) // steps_per_slice
        if not len(boxed):
            nodes = np.empty((0, 0, bvh.CHILDREN_ROW + 1, LANES), np.int32)
            return Stage(self._table, links, endless, nodes, boxed, slice_of_knot)
        boxes = np.full((slice_of_knot[-1] + 1, len(boxed), bvh.BOX_WORDS), np.inf, np.float32)
        _sweep_boxes(self._table, boxed, tracks, slice_of_knot, boxes)
        layout = bvh.arrange(boxes.min(axis=0), 1)
        nodes = bvh.fit(layout, boxes.take(layout.order, axis=1))
        return Stage(
            self._table, links, endless, nodes, boxed[layout.order[layout.leaves[:, 0]]], slice_of_knot
        )


@inline
def _last_pose(tracks: Tracks, entity: int) -> tuple[Float3, float, Float3]:
    pose = tracks.last_poses[entity]
    return as_vec3(pose), pose[3], (pose[4], pose[5], pose[6])


@kernel
def _link(instances: np.ndarray, tracks: Tracks, links: np.ndarray) -> None:
    tracks = borrow(tracks)
    for index in range(len(instances)):
        instance, link = instances[index], links[index]
        link.track = tracks.of_entity[instance.entity]
        position, w, xyz = _last_pose(tracks, instance.entity)
        T, matrix = instance.T_local_entity, link.matrix
        for axis in range(3):
            row, shift = (T[axis, 0], T[axis, 1], T[axis, 2]), T[axis, 3]
            if link.track == STILL:
                row = rotate(w, xyz, row)
                shift -= dot(row, position)
            matrix[axis, 0], matrix[axis, 1], matrix[axis, 2], matrix[axis, 3] = row[0], row[1], row[2], shift


@inline
def _box_row(instance: Record, row: int) -> Float3:
    return instance.box[row, 0], instance.box[row, 1], instance.box[row, 2]


@inline
def _posed_box(instance: Record, position: Float3, w: float, xyz: Float3) -> tuple[Float3, Float3]:
    """Return the centre and the half-lengths along the cast frame's axes."""
    half = 0.0, 0.0, 0.0
    for edge in range(3):
        x, y, z = rotate(w, xyz, _box_row(instance, edge))
        half = add(half, (abs(x), abs(y), abs(z)))
    return add(rotate(w, xyz, _box_row(instance, _CENTRE)), position), half


@inline
def _include(boxes: np.ndarray, part: int, item: int, box: tuple[Float3, Float3], margin: float) -> None:
    centre, half = box
    for axis in range(3):
        reach, high = half[axis] + margin, bvh.HIGH + axis
        boxes[part, item, axis] = min(boxes[part, item, axis], centre[axis] - reach)
        boxes[part, item, high] = min(boxes[part, item, high], -centre[axis] - reach)


@kernel
def _sweep_boxes(
    instances: np.ndarray, boxed: np.ndarray, tracks: Tracks, slice_of_knot: np.ndarray, boxes: np.ndarray
) -> None:
    """Bound each instance over each slice of time."""
    tracks, boxes = borrow((tracks, boxes))
    for item in range(len(boxed)):
        instance = instances[boxed[item]]
        track = tracks.of_entity[instance.entity]
        if track == STILL:
            position, w, xyz = _last_pose(tracks, instance.entity)
            box = _posed_box(instance, position, w, xyz)
            for part in range(len(boxes)):
                _include(boxes, part, item, box, 0.0)
            continue
        radius = 0.0
        for row in range(4):
            radius += math.sqrt(dot(_box_row(instance, row), _box_row(instance, row)))
        margin = 0.0
        for knot in range(len(slice_of_knot)):
            step = tracks.steps[knot, track]
            p, q = step.position, step.quat
            position = np.float64(p[0]), np.float64(p[1]), np.float64(p[2])
            xyz = np.float64(q[1]), np.float64(q[2]), np.float64(q[3])
            box = _posed_box(instance, position, np.float64(q[0]), xyz)
            if knot > 0:
                _include(boxes, slice_of_knot[knot - 1], item, box, margin)
            # An arc of twice the quaternion's angle leaves its chord by no more than this.
            margin = radius * (step.angle**2 / 2 + 1e-6)
            _include(boxes, slice_of_knot[knot], item, box, margin)


@inline
def nodes_at(stage: Stage, shot: Shot) -> Pointer:
    """Return the tree over the instances at the moment of a ray."""
    offset = stage.slice_of_knot[np.uint64(shot.knot)] * stage.nodes.strides[0]
    return int_pointer(np.int64(stage.nodes.ctypes.data) + offset)
