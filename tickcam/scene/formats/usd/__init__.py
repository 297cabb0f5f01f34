"""Reads the splats and the meshes of a USD stage, through usd-core.

Only the child process that `client.py` starts imports usd-core.
"""

from tickcam.scene.formats.usd.client import (
    has_splats,
    meters_per_unit,
    read_meshes,
    read_splats,
    stage_fingerprint,
    write_usdz,
)
from tickcam.scene.formats.usd.detection import SUFFIXES, describe_other_content, is_usd, suffix_of_content
from tickcam.scene.formats.usd.records import StageMeshes

__all__ = [
    "SUFFIXES",
    "StageMeshes",
    "describe_other_content",
    "has_splats",
    "is_usd",
    "meters_per_unit",
    "read_meshes",
    "read_splats",
    "stage_fingerprint",
    "suffix_of_content",
    "write_usdz",
]
