"""Casts every ray at every geom, with flat triangles, no sky, and only the nearest glass."""

import numpy as np

from tickcam.conformance import NOTHING, Assets, Glass, Layer, MeshImage, View, World
from tickcam_plain.geometry import pose_in_camera, rays_of
from tickcam_plain.shading import lit_color, primitive_normals, texture_color


class PlainMeshes:
    version = "2"
    hardware = "NumPy"

    def load(self, world: World, assets: Assets) -> "Scene":
        return Scene(world, assets)


class Scene:
    def __init__(self, world: World, assets: Assets) -> None:
        def corners(digest: str) -> np.ndarray:
            mesh = assets.arrays(digest)
            return mesh["vertices"][mesh["faces"]].astype(float)

        self.world = world
        self.assets = assets
        # `derived` does the work once for all the worlds that name an asset.
        self.triangles = {
            geom.mesh: assets.derived("plain mesh", [geom.mesh], lambda geom=geom: corners(geom.mesh))
            for geom in world.geoms
            if geom.mesh
        }

    def draw(self, views: list[View]) -> list[MeshImage]:
        with np.errstate(divide="ignore", invalid="ignore"):  # A miss is NaN, which no comparison passes.
            return [self.draw_view(view) for view in views]

    def draw_view(self, view: View) -> MeshImage:
        rays = rays_of(view)
        opaque, glass = empty_layer(rays.shape[:2]), empty_layer(rays.shape[:2])
        alpha = np.zeros(rays.shape[:2], np.float32)
        for geom in self.world.geoms:
            R, origin = pose_in_camera(view, geom)
            opacity = self.world.materials[geom.material].rgba[3]
            layer = opaque if opacity >= 0.995 else glass
            for face, depth in enumerate(entries(geom, self.triangles.get(geom.mesh), -origin @ R, rays @ R)):
                nearer = (depth >= view.clip_m) & (depth < layer.depth)
                if not nearer.any():
                    continue
                layer.depth[nearer], layer.objects[nearer] = depth[nearer], geom.object
                rgb = self.shade(view, geom, face, rays[nearer] * depth[nearer, None])
                layer.rgb[nearer] = np.round(255 * np.clip(rgb, 0, 1))
                if layer is glass:
                    alpha[nearer] = 1 - (1 - opacity) ** 2  # MuJoCo blends glass twice.
        hidden = glass.depth >= opaque.depth
        alpha[hidden], glass.depth[hidden] = 0, np.inf
        return MeshImage(opaque=opaque, glass=Glass(layer=glass, alpha=alpha))

    def shade(self, view: View, geom, face: int, points: np.ndarray) -> np.ndarray:
        """Return the colours of (N, 3) points in the camera's frame. `face` is a mesh's triangle."""
        R, origin = pose_in_camera(view, geom)
        in_geom = (points - origin) @ R
        uvs = None
        if geom.mesh:
            a, b, c = self.triangles[geom.mesh][face]
            normals = np.cross(b - a, c - a)
            mesh = self.assets.arrays(geom.mesh)
            if "uvs" in mesh:
                first, *others = mesh["uvs"][mesh["face_uvs"][face]]
                uvs = first + (in_geom - a) @ np.linalg.pinv([b - a, c - a]) @ (others - first)
        else:
            normals = primitive_normals(geom, in_geom)
        material = self.world.materials[geom.material]
        rgb = lit_color(view, self.world.lights, material, points, normals @ R.T)
        return rgb * texture_color(self.assets, geom, material, in_geom, uvs)


def empty_layer(shape: tuple[int, int]) -> Layer:
    return Layer(
        rgb=np.zeros((*shape, 3), np.uint8),
        depth=np.full(shape, np.inf, np.float32),
        objects=np.full(shape, NOTHING, np.int32),
    )


def entries(geom, triangles, eye, rays):
    """Yield the depths at which rays meet the front of each of a geom's surfaces, all in the geom's frame."""
    size, (radius, half_length, _) = np.array(geom.size), geom.size
    if geom.shape == "mesh":
        for a, b, c in triangles - eye:
            sides = rays @ np.cross([a, b, c], [b, c, a]).T
            yield np.where((sides <= 0).all(axis=2), a @ np.cross(b, c) / sides.sum(axis=2), np.nan)
    elif geom.shape == "plane":
        depth = -eye[2] / rays[..., 2]
        is_within = (abs(eye + depth[..., None] * rays) <= size) | (size == 0)
        yield np.where(is_within[..., :2].all(axis=2) & (eye[2] > 0), depth, np.nan)
    elif geom.shape == "box":
        yield enter(*(slab(size[axis], eye[axis], rays[..., axis]) for axis in range(3)))
    elif geom.shape in ("sphere", "ellipsoid"):
        yield enter(ball(size if geom.shape == "ellipsoid" else radius, eye, rays))
    else:
        depths = [enter(ball(radius, eye[:2], rays[..., :2]), slab(half_length, eye[2], rays[..., 2]))]
        if geom.shape == "capsule":
            depths += [enter(ball(radius, eye - (0, 0, end), rays)) for end in (-half_length, half_length)]
        yield np.fmin.reduce(depths)


def slab(half, eye, rays):
    """Return the depths at which rays enter and leave the space between two planes."""
    return np.sort([(-half - eye) / rays, (half - eye) / rays], axis=0)


def ball(radii, eye, rays):
    eye, rays = eye / radii, rays / radii
    a, b = np.sum(rays**2, axis=2), rays @ eye
    root = np.sqrt(b**2 - a * (eye @ eye - 1))
    return (-b - root) / a, (-b + root) / a


def enter(*spans):
    """Return where rays enter the space that the spans share."""
    starts, ends = np.moveaxis(spans, 1, 0)
    return np.where(starts.max(axis=0) <= ends.min(axis=0), starts.max(axis=0), np.nan)
