"""A world as rows that are built once. A view changes only the poses in them."""

import math
from typing import NamedTuple

import numpy as np

from tickcam.errors import SceneError
from tickcam.geometry import transforms
from tickcam.render import primitives
from tickcam.render.backend import NO_AMBIENT, View
from tickcam.render.height_grid import height_grid
from tickcam.render.mesh import appearance, texgen
from tickcam.render.mesh.appearance import has_own_pass
from tickcam.render.mesh.pyrender import blocks
from tickcam.render.mesh.pyrender.context import Context
from tickcam.render.mesh.pyrender.resources import HeightField, Mesh, MipMap
from tickcam.render.mesh.validation import count_entities_used
from tickcam.scene.assets import Assets
from tickcam.scene.height_fields import is_height_field
from tickcam.scene.world import Geom, Material, Texture, World

_ENDLESS_M = 1e30
# A rasterizer moves corners by a small part of a pixel. Only on a sliver seen edge-on does undoing that take
# more than this share of a triangle's length, and there it could throw the point off the mesh.
_SLACK = 0.02


class Node(NamedTuple):
    kind: str  # "mesh", "solid" or "plane".
    mesh: Mesh | HeightField | None
    texture: MipMap | None


class Placed(NamedTuple):
    """The rows of the geoms that a view may show, in the order in which to draw them."""

    opaque: list[int]
    glass: list[int]  # From near to far.
    tints: list[int]  # Planes seen from behind: glass with no depth.


class Graph:
    def __init__(self, context: Context, world: World, assets: Assets) -> None:
        self._context, self._assets = context, assets
        self._describe_lights(world)
        self.sky = self._mip_map(world.skybox)
        self._T_sky_world = transforms.invert(transforms.transform_from_pose(appearance.SKY_POSE))

        count = len(world.geoms)
        self.geoms = np.zeros(count, blocks.GEOM)
        self._centres, self._texture_offsets = np.zeros((count, 3)), np.zeros((count, 2))
        self.nodes = [
            self._describe(n, geom, world.materials[geom.material]) for n, geom in enumerate(world.geoms)
        ]
        self._entities = np.array([geom.entity for geom in world.geoms], int)
        poses = np.reshape([(*geom.pos, *geom.quat_wxyz) for geom in world.geoms], (count, 7))
        self._T_entity_geoms = transforms.transform_from_pose(poses)
        self._alphas, self._is_plane = (
            self.geoms["rgba"][:, 3].copy(),
            self.geoms["shape"] == primitives.PLANE,
        )
        self._radii = np.linalg.norm(self.geoms["half_extents"].astype(float), axis=1)

        endless = np.flatnonzero(self.geoms["half_extents"][:, :2].min(axis=1) > _ENDLESS_M / 2)
        if world.skybox and world.haze and len(endless):
            plane, haze = self.geoms[endless[0]], world.haze
            plane["haze_m"], plane["haze_share"], plane["haze_rgb"] = haze.distance_m, haze.share, haze.rgb
        riders = np.concatenate([self._entities, self._light_entities])
        self.entities_used = count_entities_used(riders, world)

    def _describe_lights(self, world: World) -> None:
        lights = world.lights or (appearance.DEFAULT_LIGHT,)
        if len(lights) > blocks.LIGHTS_MAX:
            raise SceneError(f"With pyrender a world may have {blocks.LIGHTS_MAX} lights, not {len(lights)}.")
        self.camera = np.zeros(1, blocks.CAMERA)
        self.camera["light_count"], self._lights = len(lights), self.camera["lights"][0, : len(lights)]
        for row, light in zip(self._lights, lights, strict=True):
            row["is_local"], row["is_spot"] = light.kind in ("spot", "point"), light.kind == "spot"
            row["ambient"], row["diffuse"], row["specular"] = light.ambient, light.diffuse, light.specular
            row["attenuation"], row["exponent"] = light.attenuation, light.exponent
            row["cutoff_cosine"] = math.cos(math.radians(light.cutoff_deg))
            row["has_own_pass"] = has_own_pass(light)
        self._light_entities = np.array([light.entity for light in lights])
        self._is_headlight = np.array([light.kind == "head" for light in lights])
        self._lights["is_head"] = self._is_headlight
        light_vectors = np.array([((*light.pos, 1), (*light.direction, 0)) for light in lights])
        self._light_vectors = light_vectors.swapaxes(-1, -2)

    def _describe(self, number: int, geom: Geom, material: Material) -> Node:
        row, mesh = self.geoms[number], self._mesh(geom.mesh) if geom.mesh else None
        if mesh:
            row["shape"], row["half_extents"] = appearance.MESH, mesh.half_extents
            row["slack_m"], self._centres[number] = _SLACK * mesh.longest_edge, mesh.centre
            if isinstance(mesh, HeightField):
                row["grid_columns"], row["grid_points"] = mesh.columns, mesh.points
        else:
            half = np.minimum(primitives.half_extents(geom.shape, geom.size), _ENDLESS_M)
            row["shape"], row["half_extents"] = primitives.SHAPE_CODES[geom.shape], half
            row["size"] = (*half[:2], geom.size[1]) if geom.shape == "capsule" else half
        row["object"], row["rgba"], row["emission"] = geom.object, material.rgba, material.emission
        row["specular"], row["specular_exponent"] = material.specular, 128 * material.shininess
        mapping = texgen.texture_mapping(geom, material, has_uvs=bool(mesh and mesh.has_uvs))
        row["mapping"], row["texture_scale"], self._texture_offsets[number] = mapping
        kind = geom.shape if geom.shape in ("mesh", "plane") else "solid"
        return Node(kind, mesh, self._mip_map(material.texture))

    def _mesh(self, digest: str) -> Mesh | HeightField:
        return self._assets.derived(("pyrender mesh", self._context), [digest], lambda: self._upload(digest))

    def _upload(self, digest: str) -> Mesh | HeightField:
        stored = self._assets.stored_arrays(digest)
        if is_height_field(stored):
            return HeightField(self._context, height_grid(digest, self._assets))
        return Mesh(self._context, stored)

    def _mip_map(self, texture: Texture | None) -> MipMap | None:
        if texture is None:
            return None
        is_cube, srgb = texture.kind == "cube", appearance.is_decoded_as_srgb(texture)
        return self._assets.derived(
            ("pyrender mip map", self._context, is_cube, srgb),
            [texture.asset],
            lambda: MipMap(self._context, self._assets.arrays(texture.asset)["pixels"], is_cube, srgb),
        )

    def place(self, view: View) -> Placed:
        """Put everything in the camera's frame, in float64, so that a scene may lie far from the origin."""
        T_camera_entities = transforms.invert(view.T_world_camera) @ view.T_world_entities
        self._place_camera(view, T_camera_entities)
        T_camera_geoms = T_camera_entities[self._entities] @ self._T_entity_geoms
        eyes = transforms.invert(T_camera_geoms)[:, :3, 3]
        is_tint = self._is_plane & (eyes[:, 2] < 0)
        alphas = self._alphas * np.where(is_tint, appearance.BACK_OF_PLANE_ALPHA, 1)
        self.geoms["T_camera_geom"], self.geoms["eye"], self.geoms["rgba"][:, 3] = (
            T_camera_geoms,
            eyes,
            alphas,
        )
        self.geoms["ambient"] = NO_AMBIENT if view.ambient is None else view.ambient
        self.geoms["eye_uv"] = (eyes[:, :2] * self.geoms["texture_scale"][:, :2] + self._texture_offsets) % 1

        centres = (T_camera_geoms[:, :3, :3] @ self._centres[..., None])[..., 0] + T_camera_geoms[:, :3, 3]
        shows = (centres @ _inward_normals(view).T).min(axis=1) > -self._radii
        is_opaque = alphas >= appearance.OPAQUE_ALPHA
        glass = np.flatnonzero(shows & ~is_opaque & (alphas > 0))
        ranks = np.where(self._is_plane, np.inf, np.linalg.norm(eyes, axis=1) - self._radii)
        glass = glass[np.argsort(ranks[glass], kind="stable")]
        opaque = np.flatnonzero(shows & is_opaque)
        return Placed(opaque.tolist(), glass[~is_tint[glass]].tolist(), glass[is_tint[glass]].tolist())

    def _place_camera(self, view: View, T_camera_entities: np.ndarray) -> None:
        camera = self.camera
        camera["T_sky_camera"][0, :3, :3] = self._T_sky_world[:3, :3] @ view.T_world_camera[:3, :3]
        camera["focal"], camera["centre"] = (view.fx, view.fy), (view.cx + 0.5, view.cy + 0.5)
        camera["size"], camera["clip_m"] = (view.width, view.height), view.clip_m
        positions, directions = np.moveaxis(
            T_camera_entities[self._light_entities, :3] @ self._light_vectors, 2, 0
        )
        directions[self._is_headlight] = view.headlight_world @ view.T_world_camera[:3, :3]
        self._lights["pos"] = positions
        self._lights["direction"] = directions / (np.linalg.norm(directions, axis=1, keepdims=True) + 1e-30)


def _inward_normals(view: View) -> np.ndarray:
    """Return the four sides of the pyramid through the rectangle and a pixel more."""
    left, top, columns, rows = view.rect
    normals = np.array(
        [
            [view.fx, 0, view.cx - left + 1],
            [-view.fx, 0, left + columns - view.cx],
            [0, view.fy, view.cy - top + 1],
            [0, -view.fy, top + rows - view.cy],
        ]
    )
    return normals / np.linalg.norm(normals, axis=1, keepdims=True)
