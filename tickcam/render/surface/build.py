"""Builds a splat's surface from its Gaussians."""

import numpy as np

from tickcam.render.lod.cache import ReportProgress
from tickcam.render.splat.inputs import checked_gaussian_count
from tickcam.scene.arrays import Arrays


def build_surface(gaussians: Arrays, report_progress: ReportProgress) -> Arrays:
    """Return the fields of a `SplatSurface` in which every Gaussian keeps its own depth."""
    return {
        "vertices": np.empty((0, 3), np.float32),
        "faces": np.empty((0, 3), np.int32),
        "colors": np.empty((0, 3), np.uint8),
        "margins": np.empty(0, np.float32),
        "unfused": np.arange(checked_gaussian_count(gaussians), dtype=np.int32),
        "voxel": np.ones(1),
    }
