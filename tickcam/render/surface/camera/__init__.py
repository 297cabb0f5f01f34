"""Cameras' depth, labels and occlusion from the splats' surfaces. docs/splats-method.md describes how."""

from tickcam.render.surface.camera.scene import SurfaceScene

__all__ = ["SurfaceScene"]
