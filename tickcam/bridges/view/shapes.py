"""A world's geoms and splats as Rerun's shapes, in plain colours."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import rerun as rr
from msgspec.structs import replace
from numpy.typing import ArrayLike

from tickcam.scene.arrays import Arrays, unpack
from tickcam.scene.assets import Assets
from tickcam.scene.gaussians import SH_C0
from tickcam.scene.world import Geom, Material, PlacedSplat, World

# Over all of a scene's splats, since the view is only a preview and is sent whole.
GAUSSIANS_SHOWN_MAX = 500_000
_TEXELS = 4096  # Enough for a texture's mean colour.


class ScenePart(NamedTuple):
    """Two that are equal look the same."""

    shape: Geom | PlacedSplat
    material: Material | None = None
    share: float = 1.0  # Of a splat's Gaussians, those that are shown.


def to_transform(pos: ArrayLike, quat_wxyz: ArrayLike, scale: float | None = None) -> rr.Transform3D:
    quaternion = rr.Quaternion(xyzw=np.roll(quat_wxyz, -1))
    return rr.Transform3D(translation=np.asarray(pos), quaternion=quaternion, scale=scale)


def scene_parts(
    world: World, assets: Mapping[str, bytes], bodies: Sequence[str]
) -> Iterator[tuple[str, ScenePart]]:
    """Yield each part with its path. The viewer's grid stands for an endless plane."""
    for geom in world.geoms:
        if geom.shape != "plane" or min(geom.size[:2]) > 0:
            yield f"{bodies[geom.entity]}/geom_{geom.object}", ScenePart(geom, world.materials[geom.material])
    total = sum(len(unpack(assets[splat.asset])["means"]) for splat in world.splats)
    for number, splat in enumerate(world.splats):
        share = min(1.0, GAUSSIANS_SHOWN_MAX / max(total, 1))
        # A splat's number changes with each geom that is added, which is no reason to send it again.
        yield f"{bodies[splat.entity]}/splat_{number}", ScenePart(replace(splat, object=0), share=share)


def to_archetypes(part: ScenePart, assets: Mapping[str, bytes]) -> tuple[rr.AsComponents, rr.Transform3D]:
    shape = part.shape
    if isinstance(shape, PlacedSplat):
        cloud = _gaussians(unpack(assets[shape.asset]), shape, part.share)
        return cloud, to_transform(shape.pos, shape.quat_wxyz, shape.scale)
    assert part.material
    colour = _colour(part.material, assets)
    solid = (
        _mesh(Assets(assets.__getitem__).arrays(shape.mesh), colour)
        if shape.mesh
        else _primitive(shape, colour)
    )
    return solid, to_transform(shape.pos, shape.quat_wxyz)


def _bytes(colours: np.ndarray) -> np.ndarray:
    return np.round(np.clip(colours, 0, 1) * 255).astype(np.uint8)


def _colour(material: Material, assets: Mapping[str, bytes]) -> np.ndarray:
    rgba = np.array(material.rgba)
    if material.texture:
        texels = unpack(assets[material.texture.asset])["pixels"].reshape(-1, 4)
        rgba[:3] *= texels[:: len(texels) // _TEXELS | 1, :3].mean(axis=0) / 255
    return _bytes(rgba)


def _primitive(geom: Geom, colour: np.ndarray) -> rr.AsComponents:
    (x, y, z), colours = geom.size, colour[None]
    modes = rr.components.FillMode
    fill = modes.Solid if colour[3] == 255 else modes.TransparentFillMajorWireframe
    if geom.shape == "capsule":
        return rr.Capsules3D(lengths=2 * y, radii=x, translations=(0, 0, -y), colors=colours, fill_mode=fill)
    if geom.shape == "cylinder":
        return rr.Cylinders3D(lengths=2 * y, radii=x, colors=colours, fill_mode=fill)
    half_sizes = {"sphere": (x, x, x), "plane": (x, y, 1e-4)}.get(geom.shape, (x, y, z))
    kind = rr.Boxes3D if geom.shape in ("box", "plane") else rr.Ellipsoids3D
    return kind(half_sizes=half_sizes, colors=colours, fill_mode=fill)


def _mesh(mesh: Arrays, colour: np.ndarray) -> rr.Mesh3D:
    """Rerun has one index for a corner's position and normal, so each pair of them becomes a vertex."""
    normals = len(mesh["normals"])
    corners = mesh["faces"].astype(np.int64) * normals + mesh["face_normals"]
    pairs, triangles = np.unique(corners, return_inverse=True)
    return rr.Mesh3D(
        vertex_positions=mesh["vertices"][pairs // normals],
        vertex_normals=mesh["normals"][pairs % normals],
        triangle_indices=triangles.reshape(-1, 3),
        albedo_factor=colour,
    )


def _gaussians(cloud: Arrays, splat: PlacedSplat, share: float) -> rr.AsComponents:
    """Keep those that cover the most, in their base colours."""
    scales, opacities = cloud["scales"], cloud["opacities"]
    kept: slice | np.ndarray = slice(None)
    if left_out := len(scales) - int(share * len(scales)):
        cover = opacities * (scales * np.roll(scales, 1, axis=1)).sum(axis=1)
        kept = np.argpartition(cover, left_out - 1)[left_out:]
    rgb = (0.5 + SH_C0 * cloud["sh"][kept, 0]) * splat.tint
    colours = _bytes(np.column_stack([rgb, opacities[kept]]))
    if not hasattr(rr, "GaussianSplats3D"):  # An older Rerun. Its points are round, so take the middle scale.
        return rr.Points3D(cloud["means"][kept], radii=np.median(scales[kept], axis=1), colors=colours)
    return rr.GaussianSplats3D(
        cloud["means"][kept],
        scales=scales[kept],
        quaternions=np.roll(cloud["quats_wxyz"][kept], -1, axis=1),
        colors=colours,
    )
