"""What the process that reads a stage hands back. None of it needs usd-core."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from tickcam.file_changes import Fingerprint


@dataclass(frozen=True, kw_only=True)
class UsdMaterial:
    rgba: tuple[float, ...]  # sRGB, as the renderer shades. It multiplies the image.
    image: Any = None  # An RGB image of PIL.
    metallic: float = 0.0
    roughness: float = 0.5


@dataclass(frozen=True, kw_only=True)
class UsdMesh:
    """Triangles with one material, or with a colour each, or with neither."""

    vertices: np.ndarray  # (V, 3)
    faces: np.ndarray  # (F, 3), anticlockwise from the front.
    normals: np.ndarray | None = None  # (V, 3)
    uvs: np.ndarray | None = None  # (V, 2), with v counted from the image's last row.
    face_colors: np.ndarray | None = None  # (F, 3) sRGB bytes.
    material: UsdMaterial | None = None
    double_sided: bool = False


@dataclass(frozen=True)
class StageMeshes:
    # Each mesh with its (N, 4, 4) `T_stage_mesh`, where the stage is in metres with +z up.
    placed: list[tuple[np.ndarray, UsdMesh]]
    undrawn: list[str]
    has_splats: bool


@dataclass(frozen=True)
class StageSummary:
    meters_per_unit: float
    has_splats: bool


@dataclass
class StageReply:
    result: Any = None
    error: str | None = None
    warnings: list[str] = field(default_factory=list)
    files: dict[str, Fingerprint] = field(default_factory=dict)  # Each layer and texture that was read.
