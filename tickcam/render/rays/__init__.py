"""Ray casting against geoms and splats. docs/lidar-method.md describes how."""

from tickcam.render.rays.scene import RayHits, RayScene

__all__ = ["RayHits", "RayScene"]
