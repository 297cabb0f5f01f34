"""Tables of geom or splat instances, and the top-level BVH (TLAS) that each cast builds over one."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from tickcam.geometry import transforms
from tickcam.render import primitives
from tickcam.render.kernels.jit import inline, kernel
from tickcam.render.kernels.pointers import Pointer, Record, borrow, int_pointer
from tickcam.render.kernels.simd import LANES
from tickcam.render.kernels.vec3 import Float3, add, as_vec3, dot, rotate
from tickcam.render.rays import bvh
from tickcam.render.rays.bvh import Bvh
from tickcam.render.rays.motion import STATIC, TRACKED_TRANSFORM, MotionKeys
from tickcam.render.rays.ray_batch import TimedRay
from tickcam.scene.world import Geom, PlacedSplat

BVH_SHAPE = -1  # The shape code of a mesh, a height field or a splat.

# A moving instance is bounded separately in each time slice of a sweep. More slices give tighter bounds, but
# each costs a refit of the TLAS.
_SLICES_MAX = 10

_INSTANCE = np.dtype(
    [
        ("object", "i4"),
        ("entity", "i4"),
        ("shape", "i8"),
        ("size", "f4", 3),
        ("albedo", "f4", 3),  # What each of red, green and blue adds to the intensity.
        ("nodes", "i8"),  # The addresses of its BVH's arrays; 0 if it has none.
        ("leaves", "i8"),
        ("colors", "i8"),  # 0 for all but a splat's surface.
        ("grid_vertices", "i8"),  # These three are 0 for all but a height field.
        ("grid_columns", "i8"),
        ("grid_points", "i8"),
        ("T_local_entity", "f8", (3, 4)),
        ("local_frame", "f8", (4, 3)),  # In the entity's frame: the three scaled axes, and the origin.
        ("box", "f8", (4, 3)),  # An oriented box in the entity's frame: three half-edges, and the centre.
        ("is_unbounded", "?"),  # An endless plane, which no box holds.
    ],
    align=True,
)
_CENTER = 3


class Tlas(NamedTuple):
    """The instances as posed for one cast."""

    instances: np.ndarray  # (instances,) of _INSTANCE.
    to_local: np.ndarray  # (instances,) of TRACKED_TRANSFORM, to each one's own frame.
    unbounded: np.ndarray  # int32: the instances outside the BVH, which every ray tests.
    nodes: np.ndarray  # (slices, nodes, 7, 8); no slices if the BVH is empty.
    instance_of_leaf: np.ndarray  # int32.
    slice_of_key: np.ndarray  # (keys,) int64.


def make_instances(sources: Sequence[Geom | PlacedSplat]) -> np.ndarray:
    """Return a row for each geom or splat, with no albedo and no BVH yet."""
    instances = np.zeros(len(sources), _INSTANCE)
    if not sources:
        return instances
    instances["object"] = [source.object for source in sources]
    instances["entity"] = [source.entity for source in sources]
    T_entity_local = transforms.transform_from_pose([(*source.pos, *source.quat_wxyz) for source in sources])
    scales = np.reshape([getattr(source, "scale", 1.0) for source in sources], (-1, 1, 1))
    instances["T_local_entity"] = transforms.invert(T_entity_local)[:, :3] / scales
    instances["local_frame"][:, :_CENTER] = T_entity_local[:, :3, :3].swapaxes(1, 2) * scales
    instances["local_frame"][:, _CENTER] = T_entity_local[:, :3, 3]

    instances["shape"] = BVH_SHAPE
    solids = {
        row: each for row, each in enumerate(sources) if isinstance(each, Geom) and each.shape != "mesh"
    }
    rows = list(solids)
    instances["shape"][rows] = [primitives.SHAPE_CODES[geom.shape] for geom in solids.values()]
    instances["size"][rows] = np.reshape([geom.size for geom in solids.values()], (-1, 3))
    halves = np.reshape([primitives.half_extents(geom.shape, geom.size) for geom in solids.values()], (-1, 3))
    _set_bounds(instances, rows, np.stack([-halves, halves], axis=1))
    return instances


def set_bvhs(instances: np.ndarray, bvhs: Mapping[int, Bvh | None]) -> None:
    """Point rows at their BVHs, which the caller must keep alive. None means nothing to hit."""
    for name in ("nodes", "colors", "grid_vertices", "grid_columns", "grid_points"):
        instances[name][list(bvhs)] = 0
    present = {row: each for row, each in bvhs.items() if each}
    rows = list(present)
    instances["nodes"][rows] = [each.nodes.ctypes.data for each in present.values()]
    instances["leaves"][rows] = [each.leaves.ctypes.data for each in present.values()]
    for row, each in present.items():
        if each.colors is not None:
            instances["colors"][row] = each.colors.ctypes.data
        if each.grid:
            instances["grid_vertices"][row] = each.grid.vertices.ctypes.data
            instances["grid_columns"][row] = each.grid.columns
            instances["grid_points"][row] = each.grid.points
    _set_bounds(instances, rows, np.reshape([each.bounds for each in present.values()], (-1, 2, 3)))


def has_surface(instances: np.ndarray) -> np.ndarray:
    """Return which rows are primitives or have a BVH. Only those may go into a TLAS."""
    return (instances["shape"] != BVH_SHAPE) | (instances["nodes"] != 0)


def _set_bounds(instances: np.ndarray, rows: list[int], bounds: np.ndarray) -> None:
    """`bounds` has the (rows, 2, 3) low and high corners, in each instance's own frame."""
    is_unbounded = ~np.isfinite(bounds).all(axis=(1, 2))
    instances["is_unbounded"][rows] = is_unbounded
    low, high = np.where(is_unbounded[:, None, None], 0.0, bounds).swapaxes(0, 1)[..., None]
    axes = instances["local_frame"][rows, :_CENTER]
    origins = instances["local_frame"][rows, _CENTER]
    instances["box"][rows, :_CENTER] = axes * (high - low) / 2
    instances["box"][rows, _CENTER] = origins + (axes * (high + low) / 2).sum(axis=1)


def build_tlas(instances: np.ndarray, keys: MotionKeys, ignored: Sequence[int]) -> Tlas:
    """Pose the instances for one cast, and build a BVH over those whose objects are not ignored."""
    is_used = np.isin(instances["object"], list(ignored), invert=True) if len(ignored) else True
    unbounded = np.flatnonzero(instances["is_unbounded"] & is_used).astype(np.int32)
    bounded = np.flatnonzero(~instances["is_unbounded"] & is_used).astype(np.int32)
    to_local = np.empty(len(instances), TRACKED_TRANSFORM)
    _fill_to_local(instances, keys, to_local)
    key_count = len(keys.times_s)
    keys_per_slice = math.ceil(key_count / (_SLICES_MAX if keys.segments.size else 1))
    slice_of_key = np.arange(key_count) // keys_per_slice
    if not len(bounded):
        nodes = np.empty((0, 0, bvh.CHILDREN_ROW + 1, LANES), np.int32)
        return Tlas(instances, to_local, unbounded, nodes, bounded, slice_of_key)
    boxes = np.full((slice_of_key[-1] + 1, len(bounded), bvh.BOX_WORDS), np.inf, np.float32)
    _fill_swept_boxes(instances, bounded, keys, slice_of_key, boxes)
    topology = bvh.build_topology(boxes.min(axis=0), 1)
    nodes = bvh.fit_nodes(topology, boxes.take(topology.order, axis=1))
    instance_of_leaf = bounded[topology.order[topology.leaves[:, 0]]]
    return Tlas(instances, to_local, unbounded, nodes, instance_of_leaf, slice_of_key)


@inline
def _last_pose(keys: MotionKeys, entity: int) -> tuple[Float3, float, Float3]:
    pose = keys.last_poses[entity]
    return as_vec3(pose), pose[3], (pose[4], pose[5], pose[6])


@kernel
def _fill_to_local(instances: np.ndarray, keys: MotionKeys, to_local: np.ndarray) -> None:
    """A static entity's pose is folded into the matrix. A moving one's is applied ray by ray."""
    keys = borrow(keys)
    for index in range(len(instances)):
        instance = instances[index]
        transform = to_local[index]
        transform.track = keys.track_of_entity[instance.entity]
        position, w, xyz = _last_pose(keys, instance.entity)
        T = instance.T_local_entity
        for axis in range(3):
            row = T[axis, 0], T[axis, 1], T[axis, 2]
            shift = T[axis, 3]
            if transform.track == STATIC:
                row = rotate(w, xyz, row)
                shift -= dot(row, position)
            for column in range(3):
                transform.matrix[axis, column] = row[column]
            transform.matrix[axis, 3] = shift


@inline
def _box_row(instance: Record, row: int) -> Float3:
    return instance.box[row, 0], instance.box[row, 1], instance.box[row, 2]


@inline
def _posed_box(instance: Record, position: Float3, w: float, xyz: Float3) -> tuple[Float3, Float3]:
    """Return the centre and the half-lengths of the instance's axis-aligned box in the cast frame."""
    half = 0.0, 0.0, 0.0
    for edge in range(3):
        x, y, z = rotate(w, xyz, _box_row(instance, edge))
        half = add(half, (abs(x), abs(y), abs(z)))
    return add(rotate(w, xyz, _box_row(instance, _CENTER)), position), half


@inline
def _grow_box(
    boxes: np.ndarray, time_slice: int, item: int, box: tuple[Float3, Float3], margin: float
) -> None:
    center, half = box
    for axis in range(3):
        extent = half[axis] + margin
        high = bvh.HIGH + axis
        boxes[time_slice, item, axis] = min(boxes[time_slice, item, axis], center[axis] - extent)
        boxes[time_slice, item, high] = min(boxes[time_slice, item, high], -center[axis] - extent)


@kernel
def _fill_swept_boxes(
    instances: np.ndarray, bounded: np.ndarray, keys: MotionKeys, slice_of_key: np.ndarray, boxes: np.ndarray
) -> None:
    """Bound each instance over each time slice."""
    keys, boxes = borrow((keys, boxes))
    for item in range(len(bounded)):
        instance = instances[bounded[item]]
        track = keys.track_of_entity[instance.entity]
        if track == STATIC:
            position, w, xyz = _last_pose(keys, instance.entity)
            box = _posed_box(instance, position, w, xyz)
            for time_slice in range(len(boxes)):
                _grow_box(boxes, time_slice, item, box, 0.0)
            continue
        radius = 0.0
        for row in range(4):
            radius += math.sqrt(dot(_box_row(instance, row), _box_row(instance, row)))
        margin = 0.0
        for key in range(len(slice_of_key)):
            segment = keys.segments[key, track]
            p = segment.position
            q = segment.quat
            position = np.float64(p[0]), np.float64(p[1]), np.float64(p[2])
            xyz = np.float64(q[1]), np.float64(q[2]), np.float64(q[3])
            box = _posed_box(instance, position, np.float64(q[0]), xyz)
            if key > 0:
                _grow_box(boxes, slice_of_key[key - 1], item, box, margin)
            # A point turns through twice the quaternion's angle, and strays from its chord by at most this.
            margin = radius * (segment.angle**2 / 2 + 1e-6)
            _grow_box(boxes, slice_of_key[key], item, box, margin)


@inline
def nodes_at(tlas: Tlas, ray: TimedRay) -> Pointer:
    """Return the TLAS nodes for the time slice of a ray."""
    offset = tlas.slice_of_key[np.uint64(ray.key)] * tlas.nodes.strides[0]
    return int_pointer(np.int64(tlas.nodes.ctypes.data) + offset)
