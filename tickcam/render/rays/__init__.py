"""Casts a lidar's rays at geoms and splats."""

from tickcam.render.rays.scene import Hits, RayScene

__all__ = ["Hits", "RayScene"]
