"""The conformance checks of a mesh back end. Each returns its worst error, in the unit given in `CHECKS`."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from tickcam.conformance.fixture import (
    FACING,
    OBJECT_MAX,
    RAYS,
    VIEW,
    ConformanceCheck,
    U,
    V,
    WorldFixture,
    card_corners,
    check_array,
    check_layer,
    move_entity,
    plane_depth,
    pose,
    project,
    relative_error,
    require,
)
from tickcam.conformance.invariants import Draw, invariant_checks
from tickcam.geometry import transforms
from tickcam.render.backend import NOTHING, Edges, Layer, MeshBackend, MeshImage, MeshScene, View

# Rasterizers snap vertices to a subpixel grid finer than this, so a pixel this near an edge may go either
# way.
_EDGE_PX = 0.02
_HALF = (0.6, 0.4)
_WALL = (99.0, 99.0)
_SOLIDS = {
    "sphere": (0.3, 0.0, 0.0),
    "capsule": (0.2, 0.25, 0.0),
    "ellipsoid": (0.4, 0.2, 0.3),
    "cylinder": (0.25, 0.3, 0.0),
    "box": (0.35, 0.2, 0.25),
}


def draw_checked(scene: MeshScene, views: Sequence[View]) -> list[MeshImage]:
    """Draw the views, and validate the types and shapes of the images."""
    images = scene.draw(views)
    require(len(images) == len(views), f"{len(views)} views gave {len(images)} images.")
    for view, image in zip(views, images, strict=True):
        check_layer(view, image.opaque)
        if image.glass is not None:
            check_layer(view, image.glass.layer)
            check_array("alpha", image.glass.alpha, image.opaque.depth.shape, np.float32)
        if image.edges is not None:
            _check_edges(image.edges, image.opaque.depth.size)
    return images


def _check_edges(edges: Edges, size: int) -> None:
    pixels = edges.pixels
    shares = edges.shares
    check_array("pixels", pixels, (len(pixels),), np.int32)
    check_array("shares", shares, (len(pixels), 4), np.uint8)
    require(
        len(np.intersect1d(pixels, np.arange(size))) == len(pixels) and (shares.sum(axis=1) <= 256).all(),
        "Edges must name pixels of the rectangle, each once, with shares of 256 at most in all.",
    )


def draw_opaque(backend: MeshBackend, fixture: WorldFixture, view: View = VIEW) -> Layer:
    return draw_checked(fixture.load(backend), [view])[0].opaque


def _inside_px(T_camera_card: np.ndarray, half: Sequence[float] = _HALF) -> np.ndarray:
    """Return how far each pixel lies inside a card's outline; negative outside."""
    corners = project(card_corners(half) @ T_camera_card[:3, :3].T + T_camera_card[:3, 3])
    edges = np.roll(corners, -1, axis=0) - corners
    edges /= np.linalg.norm(edges, axis=1, keepdims=True)
    return np.min([x * (V - v) - y * (U - u) for (u, v), (x, y) in zip(corners, edges, strict=True)], axis=0)


def _outlines(backend: MeshBackend) -> float:
    T_camera_geom = pose((0.1, -0.1, 1.7), (20, -25, 31))
    errors = []
    card = WorldFixture()
    plane = WorldFixture()
    inside = _inside_px(T_camera_geom)
    card.add_card(1, T_camera_geom, _HALF)
    plane.add_geom(1, T_camera_geom @ FACING, shape="plane", size=(*_HALF, 1.0))
    for fixture in (card, plane):
        layer = draw_opaque(backend, fixture)
        for covered in (layer.rgb[..., 1] > 127, np.isfinite(layer.depth), layer.objects == 1):
            errors.append(abs(inside)[covered != (inside > 0)].max(initial=0))
    return np.max(errors)


def _smoothed_outline(backend: MeshBackend) -> float:
    """Return the mean coverage error of the pixels on an edge. Without antialiasing, it would be 0.25."""
    fixture = WorldFixture()
    T_camera_geom = pose((0.2, -0.05, 1.9), (0, 0, 17))
    fixture.add_card(1, T_camera_geom, _HALF)
    (image,) = draw_checked(fixture.load(backend), [VIEW])
    if image.edges is None:
        return 0.0
    covered = (image.opaque.objects == 1).ravel().astype(float)
    inside = _inside_px(T_camera_geom).ravel()
    pixels = image.edges.pixels
    neighbors = covered.take(pixels[:, None] + (-1, 1, -VIEW.width, VIEW.width), mode="clip")
    covered[pixels] += np.sum(image.edges.shares / 256 * (neighbors - covered[pixels, None]), axis=1)
    return abs(covered - (inside + 0.5))[abs(inside) < 0.5].mean()


def _tilted_plane(backend: MeshBackend) -> float:
    # Inverse depth is linear in the image of a plane. Here depth runs from 50 m at one corner to 0.1 m at the
    # other.
    slopes = np.array([0.15, 0.85]) * (10 - 0.02) / (RAYS[-1, -1, :2] - RAYS[0, 0, :2])
    normal = np.append(slopes, 0.02 - slopes @ RAYS[0, 0, :2])
    T_camera_geom = pose(normal / (normal @ normal))
    T_camera_geom[:3, :3] = np.roll(transforms.rotation_facing(normal), -1, axis=1)
    card = WorldFixture()
    plane = WorldFixture()
    card.add_card(1, T_camera_geom, _WALL)
    plane.add_geom(1, T_camera_geom @ FACING, shape="plane", size=(0.0, 0.0, 1.0))
    return np.max(
        [relative_error(draw_opaque(backend, each).depth, 1 / (RAYS @ normal)) for each in (card, plane)]
    )


def _outside(shape: str, points: np.ndarray) -> np.ndarray:
    """Return how far points lie outside a solid, as a share of its radius or half-length."""
    size = _SOLIDS[shape]
    x, y, z = np.moveaxis(points, -1, 0)
    if shape == "box":
        return abs(points / size).max(axis=-1) - 1
    if shape == "ellipsoid":
        return np.linalg.norm(points / size, axis=-1) - 1
    if shape == "cylinder":
        return np.maximum(np.hypot(x, y) / size[0], abs(z) / size[1]) - 1
    return np.hypot(np.hypot(x, y), np.maximum(abs(z) - size[1], 0)) / size[0] - 1


def _solids(backend: MeshBackend) -> float:
    T_camera_geom = pose((0.1, -0.05, 1.2), (50, 25, 10))
    errors = []
    T_solid_camera = transforms.invert(T_camera_geom)
    eye = T_solid_camera[:3, 3]
    rays = RAYS @ T_solid_camera[:3, :3].T
    for shape, size in _SOLIDS.items():
        fixture = WorldFixture()
        fixture.add_geom(1, T_camera_geom, shape=shape, size=size)
        depth = draw_opaque(backend, fixture).depth
        hit = np.isfinite(depth)
        require(hit.any(), f"The {shape} was not drawn.")
        errors.append(abs(_outside(shape, eye + rays[hit] * depth[hit, None])).max())
        # No ray may pass through the solid on its way to what it shows.
        for z in np.linspace(0.7, 1.7, 50):
            errors.append(-_outside(shape, eye + z * rays[z < depth]).min())
    return 100 * np.max(errors)


def _clipping(backend: MeshBackend) -> float:
    fixture = WorldFixture()
    T_camera_geom = pose((0, 0, 1), (10, 30, 0))
    fixture.add_card(1, T_camera_geom, _WALL)
    fixture.add_card(2, pose((0, 0, 1.5)) @ FACING, _WALL)
    fixture.add_geom(3, pose((0, 0, 0)), shape="box", size=(9.0, 9.0, 2.0))
    fixture.add_card(4, pose((0, 0, 4)), _WALL)
    depth = draw_opaque(backend, fixture, replace(VIEW, clip_m=0.9)).depth
    expected = plane_depth(T_camera_geom)
    is_clear = abs(expected - 0.9) > 1e-3
    return relative_error(depth[is_clear], np.where(expected > 0.9, expected, 4)[is_clear])


def _nearest_wins(backend: MeshBackend) -> float:
    crossing = pose((0, 0, 2), (5, 25, 0)), pose((0, 0, 2), (-10, -20, 0))
    wrong = 0
    for poses in (crossing, (pose((0, 0, 40)), pose((0, 0, 40.005)))):
        gap = plane_depth(poses[1]) - plane_depth(poses[0])
        for order in ((0, 1), (1, 0)):
            fixture = WorldFixture()
            for number in order:
                fixture.add_card(number, poses[number], _WALL, rgba=(number, 0, 0, 1))
            layer = draw_opaque(backend, fixture)
            is_wrong = (layer.objects != (gap < 0)) | ((layer.rgb[..., 0] > 127) != (gap < 0))
            wrong += np.sum(is_wrong & (abs(gap) > 1e-3))
    return wrong


def _glass(backend: MeshBackend) -> float:
    fixture = WorldFixture()
    card = pose((-0.4, 0, 2), (0, 0, 10))
    pane = pose((0.2, 0, 2), (0, 35, 0))
    fixture.add_card(1, card, _HALF, rgba=(1, 0, 0, 1))
    fixture.add_card(2, pane, _HALF, rgba=(0, 0.4, 1, 0.3))
    (image,) = draw_checked(fixture.load(backend), [VIEW])
    require(image.glass is not None, "A geom with an alpha of 0.3 gave no glass.")
    assert image.glass is not None
    on_card = _inside_px(card)
    on_pane = _inside_px(pane)
    gap = plane_depth(card) - plane_depth(pane)
    shows = (on_pane > 0) & ((on_card < 0) | (gap > 0))
    front = image.glass.layer
    is_right = (
        (image.opaque.objects == np.where(on_card > 0, 1, NOTHING))
        & np.isclose(image.glass.alpha, shows * (1 - 0.7**2), atol=0.004)
        & np.isclose(front.depth, np.where(shows, plane_depth(pane), np.inf), rtol=1e-4)
        & (~shows | (front.objects == 2) & np.isclose(front.rgb, (0, 102, 255), atol=1).all(axis=2))
    )
    return np.sum(~is_right & (np.minimum(abs(on_card), abs(on_pane)) > _EDGE_PX) & (abs(gap) > 1e-3))


def _labels(backend: MeshBackend) -> float:
    fixture = WorldFixture()
    motion = pose((0.3, 0.1, 0), (0, 0, -20))
    objects = (OBJECT_MAX, 0, 257)
    colors = np.array([(1, 0.2, 0), (0, 0.6, 0.2), (0.4, 0, 0.8)])
    poses = [pose((0.5 * n - 0.6, 0.3 * n - 0.4, 3 - 0.4 * n), (0, 0, 25 * n + 5)) for n in range(3)]
    for n in range(3):
        fixture.add_card(objects[n], poses[n], _HALF, rgba=(*colors[n].tolist(), 1), entity=n)
    layer = draw_opaque(backend, fixture, move_entity(VIEW, 2, motion))
    insides = [_inside_px(T_camera_geom) for T_camera_geom in (*poses[:2], motion @ poses[2])]
    expected = np.full(U.shape, NOTHING)
    rgb = np.zeros(RAYS.shape)
    for n in range(3):
        expected[insides[n] > 0] = objects[n]
        rgb[insides[n] > 0] = 255 * colors[n]
    from_edge = np.abs(insides).min(axis=0)
    is_wrong = (layer.objects != expected) | (np.isinf(layer.depth) != (expected == NOTHING))
    is_miscolored = abs(layer.rgb - rgb).max(axis=2) > 1
    return np.sum(is_wrong & (from_edge > _EDGE_PX) | is_miscolored & (from_edge > 1))


def cluttered_world(seed: int) -> WorldFixture:
    """Return a floor and ten random geoms on three entities. Two are see-through."""
    fixture = WorldFixture()
    random = np.random.default_rng(seed)
    fixture.add_geom(0, pose((0, 0.8, 0), (80, 0, 5)), shape="plane", size=(0.0, 0.0, 1.0))
    for n, (shape, size) in enumerate([*_SOLIDS.items()] * 2):
        T_camera_geom = pose(random.uniform((-1, -0.7, 1.5), (1, 0.7, 3)), random.uniform(-40, 40, 3))
        rgba = (*random.random(3).tolist(), 0.5 if n in (0, 9) else 1)
        if n in (5, 9):
            fixture.add_card(n + 1, T_camera_geom, _HALF, rgba=rgba, entity=n % 3)
        else:
            fixture.add_geom(n + 1, T_camera_geom, rgba, n % 3, shape=shape, size=size)
    return fixture


def _load_clutter(backend: MeshBackend, seed: int) -> Draw:
    scene = cluttered_world(seed).load(backend)
    return lambda views: [image_arrays(image) for image in draw_checked(scene, views)]


def image_arrays(image: MeshImage) -> list[np.ndarray]:
    """Flatten an image for comparison. Glass is optional, and its values are undefined where alpha is 0."""
    opaque = image.opaque
    glass = image.glass
    front, alpha = (glass.layer, glass.alpha) if glass else (opaque, np.zeros_like(opaque.depth))
    return [
        np.dstack([opaque.rgb, front.rgb * (alpha[..., None] > 0)]),
        opaque.depth,
        opaque.objects,
        alpha,
        *(np.where(alpha > 0, array, 0) for array in (front.depth, front.objects)),
    ]


CHECKS = (
    ConformanceCheck("calibration", "Outlines lie where the pinhole puts them", _EDGE_PX, "px", _outlines),
    ConformanceCheck(
        "calibration", "Edges, if there are any, follow the outline", 0.1, "of a pixel", _smoothed_outline
    ),
    ConformanceCheck("depth", "A tilted plane from 0.1 to 50 m", 1e-4, "relative", _tilted_plane),
    ConformanceCheck("depth", "Every solid has its true surface", 0.5, "% of radius", _solids),
    ConformanceCheck(
        "occlusion", "Back faces, and all before the clipping depth, are cut", 1e-4, "relative", _clipping
    ),
    ConformanceCheck(
        "occlusion", "The nearer wins in either order, even by 5 mm at 40 m", 0, "pixels", _nearest_wins
    ),
    ConformanceCheck("occlusion", "Glass is kept apart, and hidden by what is opaque", 0, "pixels", _glass),
    ConformanceCheck("labels", "Objects and colours follow their entities", 0, "pixels", _labels),
    *invariant_checks(_load_clutter),
)
