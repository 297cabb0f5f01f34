"""Casts a lidar's rays at geoms and splats."""

from tickcam.render.rays.scene import RayHits, RayScene

__all__ = ["RayHits", "RayScene"]
