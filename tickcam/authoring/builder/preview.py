"""Renders a build's preview: a plan and a view from the spawn pose, each as seen and as touched."""

import dataclasses

import numpy as np
from msgspec.structs import replace
from PIL import Image, ImageDraw

from tickcam.authoring.builder.capture import RoomCapture
from tickcam.authoring.builder.collision import CollisionGeometry
from tickcam.authoring.builder.layout import SceneLayout
from tickcam.geometry import transforms
from tickcam.render.backend import NOTHING, Layer, View
from tickcam.render.mesh.cpu import CpuMeshes
from tickcam.render.splat.cpu import CpuSplats
from tickcam.scene.assets import Assets
from tickcam.scene.world import Geom, Light, Material, World

_SIDE = 640
_PLAN_CUT_M = 1.5
_PLAN_EYE_M = 200.0
_EYE_M = 1.3
_MEASURED_RGB = (255, 170, 0)
_SPAWN_RGB = (255, 40, 40)
_PLACE_RGB = {"room": (255, 255, 255), "top": (0, 255, 140)}
_FLOOR_RGBA = (0.45, 0.45, 0.45, 1.0)
_UNSCANNED_RGBA = (0.35, 0.08, 0.08, 1.0)
_UNSCANNED_SHOWN_M = 0.3  # They are drawn low, so that they hide nothing.
_LIGHTS = (
    Light(kind="head", ambient=(0.35,) * 3, diffuse=(0.45,) * 3, specular=(0.0,) * 3),
    Light(kind="directional", direction=(0.36, 0.48, -0.8), diffuse=(0.3,) * 3, specular=(0.0,) * 3),
)


def draw_preview(layout: SceneLayout) -> Image.Image:
    centers = layout.plan.grid.centers()[layout.plan.is_scanned].reshape(-1, 2)
    low = centers.min(axis=0, initial=-0.5)
    high = centers.max(axis=0, initial=0.5)
    plan_focal = 0.9 * _SIDE * _PLAN_EYE_M / (high - low).max()
    above = np.r_[(low + high) / 2, _PLAN_EYE_M]
    plan = _view(above, np.diag([1.0, -1, -1]), plan_focal, _PLAN_EYE_M - _PLAN_CUT_M)
    eye_m = min(_EYE_M, 0.7 * layout.capture.patches().bounds(0.005)[1][2])
    R_world_ahead = transforms.rotation_facing((1, 0, -0.45)) @ transforms.R_MOUNT_OPTICAL
    ahead = _view(np.array([0, 0, eye_m]), R_world_ahead, 0.45 * _SIDE, 0.05)

    no_assets = Assets(dict[str, bytes]().__getitem__)
    seen_plan, seen_ahead = _draw_capture(layout.capture, [plan, ahead])
    (solid_plan,) = _draw_meshes(_collision_world(layout.geometry, _PLAN_CUT_M), no_assets, [plan])
    (solid_ahead,) = _draw_meshes(_collision_world(layout.geometry, np.inf), no_assets, [ahead])
    _mark_plan(seen_plan, plan, layout)
    panels = {
        "Plan: x right, y up. Red: spawn. Outlines: places. Orange: the measured level.": seen_plan,
        "Its collision geometry. Dark red: closed off as unscanned.": solid_plan,
        "From the spawn spot, along x. This should be upright.": seen_ahead,
        "Its collision geometry.": solid_ahead,
    }
    picture = Image.new("RGB", (2 * _SIDE, 2 * _SIDE))
    for number, (caption, panel) in enumerate(panels.items()):
        _write_text(panel, (8, 6), caption, (255, 255, 255))
        picture.paste(panel, (number % 2 * _SIDE, number // 2 * _SIDE))
    return picture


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


def _in_file_frame(view: View, capture: RoomCapture) -> View:
    T_file_camera = np.eye(4)
    T_file_camera[:3, :3] = capture.R_world_file.T @ view.T_world_camera[:3, :3]
    T_file_camera[:3, 3] = capture.to_file(view.T_world_camera[:3, 3])
    return dataclasses.replace(
        view,
        T_world_camera=T_file_camera,
        headlight_world=T_file_camera[:3, 2],
        clip_m=view.clip_m / capture.scale,
    )


def _draw_capture(capture: RoomCapture, views: list[View]) -> list[Image.Image]:
    views = [_in_file_frame(view, capture) for view in views]
    if capture.world.geoms:
        return _draw_meshes(capture.world, capture.assets, views)
    blanks = [
        Layer(
            rgb=np.full((_SIDE, _SIDE, 3), 24, np.uint8),
            depth=np.full((_SIDE, _SIDE), np.inf, np.float32),
            objects=np.full((_SIDE, _SIDE), NOTHING, np.int32),
        )
        for _ in views
    ]
    layers = CpuSplats().load(capture.world, capture.assets).draw(views, blanks)
    return [Image.fromarray(layer.rgb) for layer in layers]


def _draw_meshes(world: World, assets: Assets, views: list[View]) -> list[Image.Image]:
    images = CpuMeshes().load(replace(world, lights=_LIGHTS), assets).draw(views)
    return [Image.fromarray(image.opaque.rgb) for image in images]


def _collision_world(geometry: CollisionGeometry, cut_z: float) -> World:
    """Give each box a color of its own. Upright ones end under `cut_z`, or a plan would see through them."""
    colors = np.random.default_rng(0).uniform((0.35, 0.5, 0.5, 1), 1, (len(geometry.boxes), 4))
    groups = (
        (geometry.floor_boxes, [_FLOOR_RGBA] * len(geometry.floor_boxes), cut_z),
        (geometry.boxes, colors.tolist(), cut_z - 0.01),
        (geometry.unscanned_boxes, [_UNSCANNED_RGBA] * len(geometry.unscanned_boxes), _UNSCANNED_SHOWN_M),
    )
    geoms = [Geom(object=0, entity=0, shape="plane", size=(0, 0, 1), pos=(0, 0, geometry.plane_z))]
    materials = [Material(rgba=_FLOOR_RGBA)]
    for boxes, rgbas, top_z in groups:
        for box, (red, green, blue, alpha) in zip(boxes, rgbas, strict=True):
            center = box.center.copy()
            size = box.half_size.copy()
            if box.R_world_box[2, 2] > 0.999 and abs(center[2] - top_z) < size[2]:
                excess_m = center[2] + size[2] - top_z
                center[2] -= excess_m / 2
                size[2] -= excess_m / 2
            geom = Geom(
                object=len(geoms),
                entity=0,
                shape="box",
                size=tuple(size.tolist()),
                pos=tuple(center.tolist()),
                quat_wxyz=transforms.quat_from_rotation(box.R_world_box),
                material=len(materials),
            )
            geoms.append(geom)
            materials.append(Material(rgba=(red, green, blue, alpha)))
    return World(geoms=tuple(geoms), materials=tuple(materials))


def _mark_plan(picture: Image.Image, view: View, layout: SceneLayout) -> None:
    def pixels(points: np.ndarray) -> list[float]:
        offsets = (points[:, :2] - view.T_world_camera[:2, 3]) * (1, -1)
        return (view.cx + view.fx / _PLAN_EYE_M * offsets).ravel().tolist()

    draw = ImageDraw.Draw(picture)
    draw.point(pixels(layout.scale_points), _MEASURED_RGB)
    for name, place in layout.places.items():
        rgb = _PLACE_RGB[str(place.kind)]
        left, bottom, right, top = pixels(np.array([place.min, place.max]) / layout.unit)
        draw.rectangle((left, top, right, bottom), outline=rgb)
        _write_text(picture, (left + 3, top + 2), name, rgb)
    draw.ellipse(pixels(np.array([[-0.15, 0.15], [0.15, -0.15]])), outline=_SPAWN_RGB, width=2)
    arrow = np.array([[0, 0], [0.45, 0], [0.35, 0.07], [0.45, 0], [0.35, -0.07]])
    draw.line(pixels(arrow), _SPAWN_RGB, width=2)


def _write_text(picture: Image.Image, xy: tuple[float, float], text: str, rgb: tuple[int, int, int]) -> None:
    ImageDraw.Draw(picture).text(xy, text, rgb, stroke_width=2, stroke_fill="black", font_size=13)
