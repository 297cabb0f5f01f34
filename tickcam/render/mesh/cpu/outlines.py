"""Finds where an edge crosses the line between the centres of two neighbouring pixels.

Each pixel's surface is followed towards the other pixel until it ends. Where both reach, the nearer shows.
"""

from typing import NamedTuple

from tickcam.render.kernels import simd
from tickcam.render.kernels.jit import f32, i64, inline, kernel
from tickcam.render.kernels.simd import LANES
from tickcam.render.kernels.vec3 import Float3, add_scaled, as_vec3, dot, scaled, subtract
from tickcam.render.mesh.appearance import MESH
from tickcam.render.mesh.cpu.corners import corner_at, corner_indices
from tickcam.render.mesh.cpu.links import CREASE, UNLINKED, link_across
from tickcam.render.mesh.cpu.records import SKY, Record
from tickcam.render.mesh.cpu.solids import enter_solid, ray_in_geom

NO_EDGE = 0.5  # An edge halfway between two centres leaves both pixels as they are.

# A far robot has dozens of triangles across a pixel.
_TRIANGLES_MAX = 48
# A surface that turns away may come back from behind a bump. It is followed this far, in pixels.
_TURN_BACK_PX = 0.05
# Nearness is the inverse of depth, which is linear across a flat face. Closer than this ratio is a tie.
_TIE = 1e-5
# Where a folded surface passes through another, the crossing is searched for.
_HALVINGS = 4

# What following a surface met: no crease; a crease; or the neighbour itself, and then `share` is the crease.
SMOOTH, FOLDED, WHOLE = range(3)


class Probe(NamedTuple):
    """A pixel's surface, and the step to its neighbour."""

    x: int  # In the whole image.
    y: int
    step_x: float
    step_y: float
    depth: float
    part: int
    other_part: int  # What the neighbour shows of the same geom, or -1.


Surface = tuple[Record, Record, Probe]  # A placement, its geom, and a pixel that shows it.


class Reach(NamedTuple):
    share: float  # Of the way to the neighbour.
    nearness: float  # Where it ends.
    kind: int


@inline
def _seen(mesh: Record, index: int, eye: Float3, axes: tuple[Float3, Float3, Float3]) -> Float3:
    """Return a corner's offset along the step and across it, both times its depth, and its depth."""
    point = subtract(corner_at(mesh, index), eye)
    return dot(point, axes[0]), dot(point, axes[1]), dot(point, axes[2])


@inline
def _axes(camera: Record, placement: Record, probe: Probe) -> tuple[Float3, Float3, Float3]:
    forward = scaled(as_vec3(placement.forward), 1.0)
    right = add_scaled(scaled(as_vec3(placement.right), camera.fx), forward, camera.cx - probe.x)
    down = add_scaled(scaled(as_vec3(placement.down), camera.fy), forward, camera.cy - probe.y)
    ahead = add_scaled(scaled(right, probe.step_x), down, probe.step_y)
    ahead = scaled(ahead, 1 / (probe.step_x * probe.step_x + probe.step_y * probe.step_y))
    return ahead, add_scaled(scaled(down, probe.step_x), right, -probe.step_y), forward


@inline
def _follow_mesh(camera: Record, placement: Record, mesh: Record, probe: Probe) -> Reach:
    """Walk from triangle to triangle along the line, until it ends or the surface turns away."""
    axes, eye = _axes(camera, placement, probe), as_vec3(placement.eye)
    triangle, last, reach = probe.part, (0.0, 0.0, probe.depth), Reach(0.0, 1 / probe.depth, i64(SMOOTH))
    creases, crease_total = 0, 0.0
    for count in range(_TRIANGLES_MAX):
        if triangle == probe.other_part:
            return Reach(crease_total / creases if creases else NO_EDGE, 0.0, i64(WHOLE))
        indices = corner_indices(mesh, triangle)
        a = _seen(mesh, indices[0], eye, axes)
        b = _seen(mesh, indices[1], eye, axes)
        c = _seen(mesh, indices[2], eye, axes)
        side = 0 if a[1] > 0 >= b[1] else 1 if b[1] > 0 >= c[1] else 2
        start, end = (a, b) if side == 0 else (b, c) if side == 1 else (c, a)
        if not start[1] > 0 >= end[1]:  # The line only grazes the triangle.
            return reach if count else Reach(NO_EDGE, reach.nearness, reach.kind)
        leaving = add_scaled(start, subtract(end, start), start[1] / (start[1] - end[1]))
        kind = FOLDED if creases else SMOOTH
        if leaving[0] >= leaving[2]:
            before, after = last[2] - last[0], leaving[0] - leaving[2]
            return Reach(1.0, (before + after) / (last[2] * after + leaving[2] * before), kind)
        share, last = leaving[0] / leaving[2], leaving
        if share > reach.share:
            reach = Reach(share, 1 / leaving[2], kind)
        link = link_across(mesh, triangle, side)
        if link == UNLINKED or not (leaving[2] > 0 and share > reach.share - _TURN_BACK_PX):
            break
        if link & CREASE:
            creases, crease_total = creases + 1, crease_total + reach.share
        triangle = link & ~CREASE
    return reach


@inline
def _follow_solid(camera: Record, placement: Record, geom: Record, probe: Probe) -> Reach:
    """Try eight rays along the line, then eight between the last that hit and the first that missed."""
    share, spacing, depth, kind = 0.0, 1.0, probe.depth, SMOOTH
    for _ in range(2):
        spacing /= LANES
        shares = simd.to_float(simd.arange(LANES) + 1) * spacing + share
        ray_x = (shares * probe.step_x + (probe.x - camera.cx)) * f32(1 / camera.fx)
        ray_y = (shares * probe.step_y + (probe.y - camera.cy)) * f32(1 / camera.fy)
        ray = ray_in_geom(placement, ray_x, ray_y)
        hit, depths, parts = enter_solid(geom.shape, as_vec3(geom.size), as_vec3(placement.eye), ray)
        hit &= (depths >= camera.clip_m) & ((parts == probe.part) | (probe.other_part < 0))
        hits = simd.lowest_bit(~simd.bitmask(hit))
        if hits:
            share, depth = share + hits * spacing, simd.lane(depths, hits - 1)
            kind = SMOOTH if simd.lane(parts, hits - 1) == probe.part else FOLDED
        if share >= 1:
            return Reach(1.0, 1 / depth, kind)
    end = share + spacing / 2
    rate = (1 / depth - 1 / probe.depth) / max(share, spacing)
    return Reach(end, 1 / probe.depth + rate * end, kind)


@kernel
def _follow(camera: Record, placement: Record, geom: Record, probe: Probe) -> Reach:
    if geom.shape == SKY:
        return Reach(1.0, 0.0, i64(SMOOTH))
    if geom.shape == MESH:
        return _follow_mesh(camera, placement, geom.mesh, probe)
    return _follow_solid(camera, placement, geom, probe)


@inline
def _cut_short(probe: Probe, length: float) -> Probe:
    return Probe(probe.x, probe.y, probe.step_x * length, probe.step_y * length, probe.depth, probe.part, -1)


@inline
def _lead(first: Probe, ahead: Reach, second: Probe, back: Reach, share: float) -> float:
    """Return how much nearer the first surface is than the second, if both are flat."""
    first_rate = (ahead.nearness - 1 / first.depth) / max(ahead.share, 1e-9)
    second_rate = (back.nearness - 1 / second.depth) / max(back.share, 1e-9)
    return 1 / first.depth + first_rate * share - 1 / second.depth - second_rate * (1 - share)


@inline
def edge_between(camera: Record, one: Surface, other: Surface, bias: float) -> float:
    """Return where one pixel's surface gives way to the other's, from 0 to 1 between their centres.

    `bias` multiplies the nearness of the first, so that the later of two geoms wins where they coincide.
    """
    (placement, geom, first), (other_placement, other_geom, second) = one, other
    ahead = _follow(camera, placement, geom, first)
    if ahead.kind == WHOLE:
        return ahead.share
    back = _follow(camera, other_placement, other_geom, second)
    if back.kind == WHOLE:
        return 1 - back.share
    low, high = 1 - back.share, ahead.share
    if low >= high:
        return (low + high) / 2
    lead_low, lead_high = _lead(first, ahead, second, back, low), _lead(first, ahead, second, back, high)
    if max(abs(lead_low), abs(lead_high)) < _TIE / first.depth:
        # A surface that shows although the other reaches its pixel wins ties.
        return high if low == 0 and high < 1 else low if high == 1 and low > 0 else (low + high) / 2
    lead_low += (bias - 1) / first.depth
    lead_high += (bias - 1) / first.depth
    if not lead_low > 0 > lead_high:
        return high if lead_low + lead_high > 0 else low
    if ahead.kind == SMOOTH and back.kind == SMOOTH:
        return low + (high - low) * lead_low / (lead_low - lead_high)
    for _ in range(_HALVINGS):
        middle = (low + high) / 2
        ahead = _follow(camera, placement, geom, _cut_short(first, middle))
        back = _follow(camera, other_placement, other_geom, _cut_short(second, 1 - middle))
        low, high = (middle, high) if ahead.nearness * bias > back.nearness else (low, middle)
    return (low + high) / 2
