"""Cameras' depth, labels and occlusion from the splats' surfaces. docs/splats-method.md describes how."""

from tickcam.render.surface.camera.scene import SurfaceScene, surface_bvh

__all__ = ["SurfaceScene", "surface_bvh"]
