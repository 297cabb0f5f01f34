"""Fits a splat's scale, rotation and translation to a model's geometry."""

from tickcam.authoring.align.fit import Alignment, align

__all__ = ["Alignment", "align"]
