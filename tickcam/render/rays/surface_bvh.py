"""The BVH of a splat's mesh, which lidars, cameras and lighting share."""

import numpy as np

from tickcam.render.lod.cache import ReportProgress, prepared
from tickcam.render.rays.bvh import Bvh
from tickcam.render.rays.mesh_bvh import build_colored_mesh
from tickcam.render.surface.asset import SURFACE_VERSION, splat_surface
from tickcam.scene.arrays import Arrays
from tickcam.scene.assets import Assets

_KIND = f"surface-bvh-{SURFACE_VERSION}"
_VERSION = 1
_ARRAYS = ("nodes", "leaves", "bounds", "colors")


def surface_bvh(assets: Assets, digest: str) -> Bvh | None:
    """Return the read-only BVH, from memory or the disk if it was built before, or None for an empty mesh."""

    def build(_: ReportProgress) -> Arrays:
        surface = splat_surface(assets, digest)
        bvh = build_colored_mesh(surface.vertices, surface.faces, surface.colors)
        return {name: getattr(bvh, name) if bvh else np.empty(0, np.int32) for name in _ARRAYS}

    def load() -> Bvh | None:
        stored = prepared(assets, digest, _KIND, _VERSION, build)
        if not stored["nodes"].size:
            return None
        return Bvh(stored["nodes"], stored["leaves"], stored["bounds"], colors=stored["colors"])

    return assets.derived(_KIND, [digest], load)
