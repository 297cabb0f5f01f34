"""Runs the checks on a back end."""

import math
import traceback
from dataclasses import dataclass
from typing import Any

from tickcam.conformance import meshes, splats
from tickcam.conformance.fixture import ConformanceCheck, ContractError
from tickcam.errors import InputError
from tickcam.render.backend import MeshBackend, SplatBackend
from tickcam.render.registry import Role, open_backend

_CHECKS: dict[Role, tuple[ConformanceCheck, ...]] = {"mesh": meshes.CHECKS, "splat": splats.CHECKS}


@dataclass(frozen=True, kw_only=True)
class Result:
    role: str  # "mesh" or "splat".
    topic: str  # "calibration", "depth", "occlusion", "labels", "rectangles" or "batches".
    claim: str
    error: float  # The worst that was measured; NaN if `problem` says why nothing was.
    limit: float
    unit: str
    problem: str | None = None

    @property
    def ok(self) -> bool:
        return self.error <= self.limit


def check(*, mesh: str | MeshBackend | None = None, splat: str | SplatBackend | None = None) -> list[Result]:
    """Compare the back ends given, by name or as objects, with closed forms. Return one result a claim."""
    given: dict[Role, Any] = {"mesh": mesh, "splat": splat}
    backends = {
        role: open_backend(role, backend)[1] if isinstance(backend, str) else backend
        for role, backend in given.items()
        if backend is not None
    }
    if not backends:
        raise InputError("There is nothing to check. Name a mesh back end, a splat back end, or both.")
    return [_run(role, each, backend) for role, backend in backends.items() for each in _CHECKS[role]]


def _run(role: Role, each: ConformanceCheck, backend: Any) -> Result:
    error, problem = math.nan, None
    try:
        error = float(each.measure(backend))
    except ContractError as breach:
        problem = str(breach)
    except Exception as failure:  # One claim that crashes must not hide the others.
        place = traceback.extract_tb(failure.__traceback__)[-1]
        problem = f"{type(failure).__name__} at {place.filename}:{place.lineno}: {failure}"
    topic, claim, limit, unit, _ = each
    return Result(role=role, topic=topic, claim=claim, error=error, limit=limit, unit=unit, problem=problem)
