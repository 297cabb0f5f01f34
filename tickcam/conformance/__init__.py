"""What a back end from another package needs: the types of the interface, and the suite that it must pass.

`docs/backends.md` says how to write one. Run the suite with `python -m tickcam.conformance`, or `check`.
"""

from tickcam.conformance.suite import Result, check
from tickcam.errors import BackendError, GpuMemoryError
from tickcam.render.backend import NOTHING, Edges, Glass, Layer, MeshImage, View
from tickcam.scene.assets import Assets
from tickcam.scene.world import World

__all__ = [
    "NOTHING",
    "Assets",
    "BackendError",
    "Edges",
    "Glass",
    "GpuMemoryError",
    "Layer",
    "MeshImage",
    "Result",
    "View",
    "World",
    "check",
]
