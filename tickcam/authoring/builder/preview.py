"""Renders a build's preview: a plan and a view from the spawn pose, with the collision boxes overlaid."""

import itertools

import numpy as np
from PIL import Image, ImageDraw

from tickcam.authoring.builder.layout import SceneLayout
from tickcam.authoring.builder.patches import surface_patches
from tickcam.geometry import transforms
from tickcam.render.backend import NOTHING, Layer, View
from tickcam.render.splat.cpu import CpuSplats

_SIDE = 640
_PLAN_CUT_M = 1.5
_PLAN_EYE_M = 50.0
_EYE_M = 1.3
_BOX_RGB = (0, 255, 140)
_MEASURED_RGB = (255, 170, 0)
_SPAWN_RGB = (255, 40, 40)
_SHOWN_BEHIND_M = 0.08  # Depth bias: an edge this far behind the surface is still drawn.


def _view(position: np.ndarray, R_world_camera: np.ndarray, focal: float, clip_m: float) -> View:
    T_world_camera = np.eye(4)
    T_world_camera[:3] = np.column_stack([R_world_camera, position])
    return View(
        fx=focal,
        fy=focal,
        cx=(_SIDE - 1) / 2,
        cy=(_SIDE - 1) / 2,
        width=_SIDE,
        height=_SIDE,
        rect=(0, 0, _SIDE, _SIDE),
        clip_m=clip_m,
        T_world_camera=T_world_camera,
        T_world_entities=np.eye(4)[None],
        headlight_world=R_world_camera[:, 2],
    )


def _line_points(start: np.ndarray, end: np.ndarray) -> np.ndarray:
    return np.linspace(start, end, int(np.clip(np.linalg.norm(end - start) / 0.004, 2, 2000)))


def _box_edge_points(boxes: np.ndarray) -> np.ndarray:
    corners = list(itertools.product(range(2), repeat=3))
    pairs = [(a, b) for a, b in itertools.combinations(corners, 2) if np.abs(np.subtract(a, b)).sum() == 1]
    lines = [_line_points(box[a, range(3)], box[b, range(3)]) for box in boxes for a, b in pairs]
    return np.concatenate([np.empty((0, 3)), *lines])


def _draw_points(layer: Layer, view: View, points: np.ndarray, rgb: tuple[int, int, int]) -> None:
    """Draw (N, 3) world points into a layer, with a depth test."""
    local = (points - view.T_world_camera[:3, 3]) @ view.T_world_camera[:3, :3]
    local = local[local[:, 2] > view.clip_m]
    pixels = np.round(view.fx * local[:, :2] / local[:, 2:] + view.cx).astype(int)
    inside = ((pixels >= 0) & (pixels < _SIDE)).all(axis=1)
    u, v = pixels[inside].T
    shown = local[inside, 2] < layer.depth[v, u] + _SHOWN_BEHIND_M
    layer.rgb[v[shown], u[shown]] = rgb


def draw_preview(layout: SceneLayout) -> Image.Image:
    low, high = surface_patches(layout.capture).bounds(0.005)
    above = np.r_[(low + high)[:2] / 2, _PLAN_EYE_M]
    plan_focal = 0.9 * _SIDE * _PLAN_EYE_M / (high - low)[:2].max()
    ahead = transforms.rotation_facing((1, 0, -0.45)) @ transforms.R_MOUNT_OPTICAL
    views = {
        "Plan: x right, y up. Red: spawn. Green: boxes. Orange: the measured level.": _view(
            above, np.diag([1.0, -1, -1]), plan_focal, _PLAN_EYE_M - _PLAN_CUT_M
        ),
        "From the spawn spot, along x. This should be upright.": _view(
            np.array([0, 0, min(_EYE_M, 0.7 * high[2])]), ahead, 0.45 * _SIDE, 0.05
        ),
    }
    tip = np.array([0.45, 0, 0])
    angles = np.linspace(0, 2 * np.pi, 400)
    ring = 0.15 * np.column_stack([np.cos(angles), np.sin(angles), 0 * angles])
    spawn = np.concatenate(
        [ring, _line_points(0 * tip, tip), *(_line_points(tip, tip - (0.1, y, 0)) for y in (-0.07, 0.07))]
    )
    marks = {_MEASURED_RGB: layout.scale_points, _BOX_RGB: _box_edge_points(layout.boxes), _SPAWN_RGB: spawn}

    scene = CpuSplats().load(layout.capture.world(), layout.capture.assets)
    picture = Image.new("RGB", (len(views) * _SIDE, _SIDE))
    for number, (caption, view) in enumerate(views.items()):
        blank = Layer(
            rgb=np.full((_SIDE, _SIDE, 3), 24, np.uint8),
            depth=np.full((_SIDE, _SIDE), np.inf, np.float32),
            objects=np.full((_SIDE, _SIDE), NOTHING, np.int32),
        )
        (layer,) = scene.draw([view], [blank])
        for rgb, points in marks.items():
            _draw_points(layer, view, points, rgb)
        picture.paste(Image.fromarray(layer.rgb), (number * _SIDE, 0))
        ImageDraw.Draw(picture).text(
            (number * _SIDE + 8, 6), caption, "white", stroke_width=2, stroke_fill="black", font_size=14
        )
    return picture
