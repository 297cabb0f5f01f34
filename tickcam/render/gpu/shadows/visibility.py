"""Bounds what a view's pixels can read of a light's frustum, before anything is drawn.

A pixel is at (u, v) in the frustum and has a size there, all in texels of level 0. Each is a ratio of linear
functions of its point, so over the convex volume that the view and the frustum share, each is least and
greatest at a vertex. Those are the ends of either's edges, clipped by the other's planes. Points are
homogeneous, since neither has a far plane.
"""

import math
from typing import NamedTuple

import numpy as np

from tickcam.render.kernels.jit import inline
from tickcam.render.kernels.rigid import origin_of, rotate_back, rotate_forward
from tickcam.render.kernels.vec3 import Float3, as_vec3, greatest, least, scaled, subtract
from tickcam.render.lighting.shadow_frusta import FrustumWindow
from tickcam.render.lighting.shadow_resolve import REACH, REACH_PX, ROUNDING_SLACK

# Vertices 0 to 3 are the frustum's near corners, and 4 to 7 its far ones. The view's far corners and the
# camera follow.
_VIEW_CORNER = 8
_CAMERA = 12
_FRUSTUM_EDGES = tuple((a, a | bit) for bit in (1, 2, 4) for a in range(8) if not a & bit)
# A vertex has u, v and the size, each times z, and then z. Its distances inside the other's planes follow.
_Z = 3
_PLANES = 4
_VIEW_PLANES = 4
_FRUSTUM_PLANES = 5
VERTICES_SHAPE = (_CAMERA + 1, _PLANES + _FRUSTUM_PLANES)
_REACH_PER_DEPTH_MAX = 0.5  # With a focal length of a few pixels, nothing is worth bounding.
_PLANE_OF_LIGHT_M = 1e-4  # A camera this near the light's own plane has no position in its maps.


class ViewPyramid(NamedTuple):
    """The slopes of the rays through a view's outermost pixels."""

    left: float
    top: float
    right: float
    bottom: float
    focal_px: float


class Region(NamedTuple):
    """Bounds on (u, v, size) of a view's pixels. It is empty if `low[2] > high[2]`."""

    low: Float3
    high: Float3
    # Each pixel also lies at this point, plus its size times a step within these bounds.
    camera: tuple[float, float]
    least_step: Float3
    greatest_step: Float3


@inline
def view_pyramid(intrinsics: np.ndarray, rect: np.ndarray) -> ViewPyramid:
    fx, fy, cx, cy = intrinsics[0], intrinsics[1], intrinsics[2], intrinsics[3]
    left = rect[0] - 0.5 - cx
    top = rect[1] - 0.5 - cy
    return ViewPyramid(left / fx, top / fy, (left + rect[2]) / fx, (top + rect[3]) / fy, max(fx, fy))


@inline
def _widened(view: ViewPyramid, reach: float) -> ViewPyramid:
    """Return a pyramid that holds all that is within `reach` times its depth of a point of this one."""
    scale = reach / (1 - reach)
    return ViewPyramid(
        view.left - scale * (1 + abs(view.left)),
        view.top - scale * (1 + abs(view.top)),
        view.right + scale * (1 + abs(view.right)),
        view.bottom + scale * (1 + abs(view.bottom)),
        view.focal_px,
    )


@inline
def _view_corner(view: ViewPyramid, corner: int) -> Float3:
    return view.right if corner & 1 else view.left, view.bottom if corner & 2 else view.top, 1.0


@inline
def _homogeneous(window: FrustumWindow, view: ViewPyramid, in_map: Float3, depth: float) -> Float3:
    """Return u, v and the size, each times the point's z in the frustum."""
    x, y, z = in_map
    return (
        x * window.focal + z * window.cx,
        y * window.focal + z * window.cy,
        depth * window.focal / view.focal_px,
    )


@inline
def _set_frustum_corners(
    vertices: np.ndarray, T_map_camera: np.ndarray, window: FrustumWindow, view: ViewPyramid
) -> None:
    for corner in range(_VIEW_CORNER):
        u = window.width + REACH if corner & 1 else -REACH
        v = window.height + REACH if corner & 2 else -REACH
        ray = (u - window.cx) / window.focal, (v - window.cy) / window.focal, 1.0
        in_map = scaled(ray, window.near_m / ROUNDING_SLACK)
        x, y, z = rotate_back(
            T_map_camera, in_map if corner & 4 else subtract(in_map, origin_of(T_map_camera))
        )
        inside = x - view.left * z, y - view.top * z, view.right * z - x, view.bottom * z - y
        for field, value in enumerate((*_homogeneous(window, view, in_map, z), in_map[2], *inside)):
            vertices[corner, field] = value


@inline
def _set_view_corners(
    vertices: np.ndarray, T_map_camera: np.ndarray, window: FrustumWindow, view: ViewPyramid
) -> None:
    for corner in range(_VIEW_CORNER, _CAMERA + 1):
        is_camera = corner == _CAMERA
        in_map = (
            origin_of(T_map_camera) if is_camera else rotate_forward(T_map_camera, _view_corner(view, corner))
        )
        u, v, size = _homogeneous(window, view, in_map, 0.0 if is_camera else 1.0)
        z = in_map[2]
        sides = u + REACH * z, v + REACH * z, (window.width + REACH) * z - u, (window.height + REACH) * z - v
        beyond_near = z - is_camera * window.near_m / ROUNDING_SLACK
        for field, value in enumerate((u, v, size, z, *sides, beyond_near)):
            vertices[corner, field] = value


@inline
def _add_edge(a: np.ndarray, b: np.ndarray, planes: int, low: Float3, high: Float3) -> tuple[Float3, Float3]:
    """Clip an edge by the Liang-Barsky method, and extend the bounds over what is left."""
    enter = 0.0
    leave = 1.0
    for plane in range(_PLANES, _PLANES + planes):
        if not (a[plane] >= 0 or b[plane] >= 0):
            return low, high
        if a[plane] < 0:
            enter = max(enter, a[plane] / (a[plane] - b[plane]))
        elif b[plane] < 0:
            leave = min(leave, a[plane] / (a[plane] - b[plane]))
    if enter > leave:
        return low, high
    for share in (enter, leave):
        rest = 1 - share
        end = a[0] * rest + b[0] * share, a[1] * rest + b[1] * share, a[2] * rest + b[2] * share
        point = scaled(end, 1 / (a[_Z] * rest + b[_Z] * share))
        low = least(low, point)
        high = greatest(high, point)
    return low, high


@inline
def _shared_bounds(vertices: np.ndarray) -> tuple[Float3, Float3]:
    low = math.inf, math.inf, math.inf
    high = -math.inf, -math.inf, -math.inf
    for a, b in _FRUSTUM_EDGES:
        low, high = _add_edge(vertices[a], vertices[b], _VIEW_PLANES, low, high)
    for corner in range(_VIEW_CORNER, _CAMERA):
        low, high = _add_edge(vertices[_CAMERA], vertices[corner], _FRUSTUM_PLANES, low, high)
    return low, high


@inline
def visible_region(
    T_map_camera: np.ndarray, window: FrustumWindow, view: ViewPyramid, vertices: np.ndarray
) -> Region:
    """`vertices` is scratch of VERTICES_SHAPE."""
    camera = 0.0, 0.0
    least_step = -math.inf, -math.inf, 0.0
    greatest_step = math.inf, math.inf, 0.0
    # A pixel reads casters that are some pixels away along both axes of the map. Widening the view by that,
    # and not the frustum, keeps the frustum's edges simple.
    reach = math.sqrt(2) * REACH_PX * ROUNDING_SLACK / view.focal_px
    if not reach < _REACH_PER_DEPTH_MAX:
        return Region(
            (0.0, 0.0, 0.0), (window.width, window.height, math.inf), camera, least_step, greatest_step
        )
    widened = _widened(view, reach)
    _set_frustum_corners(vertices, T_map_camera, window, widened)
    _set_view_corners(vertices, T_map_camera, window, widened)
    low, high = _shared_bounds(vertices)
    low = low[0], low[1], low[2] / (1 + reach)
    high = high[0], high[1], high[2] / (1 - reach)
    if abs(vertices[_CAMERA, _Z]) > _PLANE_OF_LIGHT_M:
        camera = vertices[_CAMERA, 0] / vertices[_CAMERA, _Z], vertices[_CAMERA, 1] / vertices[_CAMERA, _Z]
        least_step, greatest_step = greatest_step, least_step
        for corner in range(_VIEW_CORNER, _CAMERA):
            u, v, size = as_vec3(vertices[corner])
            z = vertices[corner, _Z]
            step = (u - camera[0] * z) / size, (v - camera[1] * z) / size, 0.0
            least_step = least(least_step, step)
            greatest_step = greatest(greatest_step, step)
    return Region(low, high, camera, least_step, greatest_step)


@inline
def span_of_sizes(region: Region, axis: int, smallest: float, largest: float) -> tuple[float, float]:
    """Return the least and the greatest u or v of those of a region's pixels that have a size in a range."""
    start = region.low[axis] - REACH_PX * largest
    stop = region.high[axis] + REACH_PX * largest
    backward = region.least_step[axis]
    forward = region.greatest_step[axis]
    if forward < math.inf:
        start = max(start, region.camera[axis] + backward * (largest if backward < 0 else smallest))
        stop = min(stop, region.camera[axis] + forward * (largest if forward > 0 else smallest))
    return start, stop
