"""Fits a splat's scale, rotation and translation to a model's geometry."""

from tickcam.authoring.align.fit import AlignmentFit, align

__all__ = ["AlignmentFit", "align"]
