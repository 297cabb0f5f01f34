"""Converts a world's geoms and splats to Rerun archetypes, in flat colours."""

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

# The total over all of a scene's splats. The view is only a preview, and Rerun has no level of detail.
GAUSSIANS_SHOWN_MAX = 500_000
_TEXELS = 4096  # Enough for a texture's mean colour.


class ScenePart(NamedTuple):
    """One geom or splat. Equal parts look the same, so an unchanged one need not be logged again."""

    shape: Geom | PlacedSplat
    material: Material | None = None
    fraction: float = 1.0  # The fraction of a splat's Gaussians that is shown.


def to_transform(pos: ArrayLike, quat_wxyz: ArrayLike, scale: float | None = None) -> rr.Transform3D:
    quaternion = rr.Quaternion(xyzw=np.roll(quat_wxyz, -1))
    return rr.Transform3D(translation=np.asarray(pos), quaternion=quaternion, scale=scale)


def scene_parts(
    world: World, assets: Mapping[str, bytes], bodies: Sequence[str]
) -> Iterator[tuple[str, ScenePart]]:
    """Yield each part with its entity path. Infinite planes are left out: Rerun draws its own grid."""
    for geom in world.geoms:
        if geom.shape != "plane" or min(geom.size[:2]) > 0:
            yield f"{bodies[geom.entity]}/geom_{geom.object}", ScenePart(geom, world.materials[geom.material])
    total = sum(len(unpack(assets[splat.asset])["means"]) for splat in world.splats)
    for number, splat in enumerate(world.splats):
        fraction = min(1.0, GAUSSIANS_SHOWN_MAX / max(total, 1))
        # Adding a geom changes a splat's object id. Zeroing it keeps the splat from being logged again.
        yield f"{bodies[splat.entity]}/splat_{number}", ScenePart(replace(splat, object=0), fraction=fraction)


def to_archetypes(part: ScenePart, assets: Mapping[str, bytes]) -> tuple[rr.AsComponents, rr.Transform3D]:
    shape = part.shape
    if isinstance(shape, PlacedSplat):
        cloud = _gaussians(unpack(assets[shape.asset]), shape, part.fraction)
        return cloud, to_transform(shape.pos, shape.quat_wxyz, shape.scale)
    assert part.material
    color = _mean_color(part.material, assets)
    archetype = (
        _mesh(Assets(assets.__getitem__).arrays(shape.mesh), color)
        if shape.mesh
        else _primitive(shape, color)
    )
    return archetype, to_transform(shape.pos, shape.quat_wxyz)


def _to_uint8(colors: np.ndarray) -> np.ndarray:
    return np.round(np.clip(colors, 0, 1) * 255).astype(np.uint8)


def _mean_color(material: Material, assets: Mapping[str, bytes]) -> np.ndarray:
    rgba = np.array(material.rgba)
    if material.texture:
        texels = unpack(assets[material.texture.asset])["pixels"].reshape(-1, 4)
        rgba[:3] *= texels[:: len(texels) // _TEXELS | 1, :3].mean(axis=0) / 255
    return _to_uint8(rgba)


def _primitive(geom: Geom, color: np.ndarray) -> rr.AsComponents:
    x, y, z = geom.size
    colors = color[None]
    modes = rr.components.FillMode
    fill = modes.Solid if color[3] == 255 else modes.TransparentFillMajorWireframe
    if geom.shape == "capsule":
        return rr.Capsules3D(lengths=2 * y, radii=x, translations=(0, 0, -y), colors=colors, fill_mode=fill)
    if geom.shape == "cylinder":
        return rr.Cylinders3D(lengths=2 * y, radii=x, colors=colors, fill_mode=fill)
    half_sizes = {"sphere": (x, x, x), "plane": (x, y, 1e-4)}.get(geom.shape, (x, y, z))
    kind = rr.Boxes3D if geom.shape in ("box", "plane") else rr.Ellipsoids3D
    return kind(half_sizes=half_sizes, colors=colors, fill_mode=fill)


def _mesh(mesh: Arrays, color: np.ndarray) -> rr.Mesh3D:
    """Rerun has one index for a corner's position and normal, so each pair of them becomes a vertex."""
    normals = len(mesh["normals"])
    corners = mesh["faces"].astype(np.int64) * normals + mesh["face_normals"]
    pairs, triangles = np.unique(corners, return_inverse=True)
    return rr.Mesh3D(
        vertex_positions=mesh["vertices"][pairs // normals],
        vertex_normals=mesh["normals"][pairs % normals],
        triangle_indices=triangles.reshape(-1, 3),
        albedo_factor=color,
    )


def _gaussians(cloud: Arrays, splat: PlacedSplat, fraction: float) -> rr.AsComponents:
    """Keep the fraction with the largest opacity-weighted area, with no view-dependent colour."""
    scales = cloud["scales"]
    opacities = cloud["opacities"]
    kept: slice | np.ndarray = slice(None)
    left_out = len(scales) - int(fraction * len(scales))
    if left_out:
        coverage = opacities * (scales * np.roll(scales, 1, axis=1)).sum(axis=1)
        kept = np.argpartition(coverage, left_out - 1)[left_out:]
    rgb = (0.5 + SH_C0 * cloud["sh"][kept, 0]) * splat.tint
    colors = _to_uint8(np.column_stack([rgb, opacities[kept]]))
    if not hasattr(rr, "GaussianSplats3D"):  # An older Rerun. Its points are round, so take the middle scale.
        return rr.Points3D(cloud["means"][kept], radii=np.median(scales[kept], axis=1), colors=colors)
    return rr.GaussianSplats3D(
        cloud["means"][kept],
        scales=scales[kept],
        quaternions=np.roll(cloud["quats_wxyz"][kept], -1, axis=1),
        colors=colors,
    )
