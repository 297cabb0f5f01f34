"""Runs the conformance checks, and collects their results."""

import math
import traceback
from dataclasses import dataclass
from typing import Any

from tickcam.conformance import meshes, overrides, splats
from tickcam.conformance.fixture import ConformanceCheck, ContractError
from tickcam.errors import InputError
from tickcam.render.backend import MeshBackend, SplatBackend
from tickcam.render.registry import Role, open_backend

_CHECKS: dict[Role, tuple[ConformanceCheck, ...]] = {"mesh": meshes.CHECKS, "splat": splats.CHECKS}
_OVERRIDE_CHECKS: dict[Role, tuple[ConformanceCheck, ...]] = {
    "mesh": overrides.MESH_CHECKS,
    "splat": overrides.SPLAT_CHECKS,
}


@dataclass(frozen=True, kw_only=True)
class Result:
    """The outcome of one check on one back end."""

    role: str  # "mesh" or "splat".
    topic: str  # "calibration", "depth", "occlusion", "labels", "rectangles", "batches" or "overrides".
    claim: str  # What the check verifies, as a sentence.
    error: float  # The worst error measured. NaN if none could be, and then `problem` says why.
    limit: float
    unit: str
    problem: str | None = None

    @property
    def ok(self) -> bool:
        return self.error <= self.limit


def check(*, mesh: str | MeshBackend | None = None, splat: str | SplatBackend | None = None) -> list[Result]:
    """Compare back ends, given by name or as objects, with closed forms. Return one result per check."""
    given: dict[Role, Any] = {"mesh": mesh, "splat": splat}
    backends = {
        role: open_backend(role, backend)[1] if isinstance(backend, str) else backend
        for role, backend in given.items()
        if backend is not None
    }
    if not backends:
        raise InputError("There is nothing to check. Name a mesh back end, a splat back end, or both.")
    results = []
    for role, backend in backends.items():
        checks = _CHECKS[role]
        if getattr(backend, "supports_overrides", False):
            checks += _OVERRIDE_CHECKS[role]
        if role == "splat" and getattr(backend, "supports_pixel_filter", False):
            checks += splats.PIXEL_FILTER_CHECKS
        results += [_run(role, each, backend) for each in checks]
    return results


def _run(role: Role, conformance_check: ConformanceCheck, backend: Any) -> Result:
    error = math.nan
    problem = None
    try:
        error = float(conformance_check.measure(backend))
    except ContractError as violation:
        problem = str(violation)
    except Exception as failure:  # One check that crashes must not hide the others.
        frame = traceback.extract_tb(failure.__traceback__)[-1]
        problem = f"{type(failure).__name__} at {frame.filename}:{frame.lineno}: {failure}"
    topic, description, limit, unit, _ = conformance_check
    return Result(
        role=role, topic=topic, claim=description, error=error, limit=limit, unit=unit, problem=problem
    )
