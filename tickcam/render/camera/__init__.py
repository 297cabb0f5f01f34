"""Renders any lens and shutter from the pinhole views that back ends draw. docs/lenses.md describes how."""

from tickcam.render.camera.pipeline import CameraPipeline, CameraPlan

__all__ = ["CameraPipeline", "CameraPlan"]
