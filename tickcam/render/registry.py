"""Opens back ends by name: the built-in ones, and plug-ins that are registered as entry points."""

import logging
import logging.handlers
import os
import pkgutil
import sys
from importlib.metadata import entry_points
from importlib.util import find_spec
from typing import Any, Literal, NamedTuple, cast

from tickcam.errors import BackendError, InputError, TickcamError, suggest
from tickcam.extras import missing_extra_message
from tickcam.render import devices, egl
from tickcam.render.backend import MeshBackend, SplatBackend
from tickcam.sync.messages import RendererIdentity
from tickcam.version import RENDERER_VERSION

log = logging.getLogger("tickcam")

Role = Literal["mesh", "splat"]
ROLES: tuple[Role, ...] = ("mesh", "splat")
NOTICE_LENGTH_MAX = 1000

_BUILT_IN = {
    "mesh": {
        "cpu": "tickcam.render.mesh.cpu:CpuMeshes",
        "pyrender": "tickcam.render.mesh.pyrender:PyrenderMeshes",
    },
    "splat": {
        "cpu": "tickcam.render.splat.cpu:CpuSplats",
        "gsplat": "tickcam.render.splat.gsplat:GsplatSplats",
    },
}
_ON_GPU = {"mesh": "pyrender", "splat": "gsplat"}
# The extra that each back end needs, and the modules that it brings.
_EXTRAS = {"pyrender": ("gl", ("pyrender", "OpenGL")), "gsplat": ("cuda", ("torch", "gsplat", "triton"))}


class BackendChoice(NamedTuple):
    name: str
    backend: Any
    reason: str
    is_fallback: bool = False  # There is a GPU, but its back end cannot work.


def backend_names(role: Role) -> list[str]:
    return list(dict.fromkeys([*_BUILT_IN[role], *sorted(entry_points(group=f"tickcam.{role}").names)]))


def check_name(role: Role, name: str) -> None:
    if name == "auto" or name in _BUILT_IN[role]:
        return
    known = backend_names(role)
    if name not in known:
        raise InputError(f"There is no {role} back end named {name!r}. {suggest(name, ['auto', *known])}")


def open_backend(role: Role, name: str) -> tuple[str, Any]:
    """Return the name of the back end chosen, and the back end."""
    if name != "auto":
        return name, _open(role, name)
    choice = choose(role)
    level = logging.WARNING if choice.is_fallback else logging.INFO
    log.log(level, "Chose %s=%s. %s", role, choice.name, choice.reason)
    return choice.name, choice.backend


def choose(role: Role) -> BackendChoice:
    """Open the GPU's back end where real hardware runs it, and else the CPU's."""
    name = _ON_GPU[role]
    is_fallback = False
    try:
        reason = _why_no_gpu(role)
        if reason is None:
            backend = _open(role, name)
            return BackendChoice(name, backend, f"It runs on {backend.hardware}.")
    except BackendError as error:
        reason = f"There is a GPU, but {name} cannot use it. {error}"
        is_fallback = True
    return BackendChoice("cpu", _open(role, "cpu"), reason, is_fallback)


def _why_no_gpu(role: Role) -> str | None:
    """Say why there is no GPU for this kind of back end, if there is none."""
    if sys.platform != "linux":
        return "The GPU back ends run only on Linux."
    if not devices.may_have_gpu():
        return "This machine has no GPU."
    if os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1"):
        return "CUDA_VISIBLE_DEVICES leaves this process no GPU."
    if role == "splat":
        return None if devices.cuda_devices() else "CUDA has no GPU for this process."
    _check_extra(_ON_GPU[role])
    context = egl.EglContext(devices.egl_device())
    if context.is_software:
        raise BackendError(f"OpenGL runs only in software, on {context.renderer}. Install the GPU's driver.")
    return None


def _open(role: Role, name: str) -> Any:
    check_name(role, name)
    if name == _ON_GPU[role] and sys.platform != "linux":
        raise BackendError(f'The back end {name!r} runs only on Linux. Use {role}="cpu".')
    try:
        if name in _BUILT_IN[role]:
            _check_extra(name)
            return pkgutil.resolve_name(_BUILT_IN[role][name])()
        return entry_points(group=f"tickcam.{role}")[name].load()()
    except TickcamError:
        raise
    except Exception as error:  # Drivers and other packages fail in ways of their own.
        raise BackendError(f"The {role} back end {name!r} cannot start: {error!r}") from error


def _check_extra(name: str) -> None:
    extra, modules = _EXTRAS.get(name, ("", ()))
    if missing := [module for module in modules if find_spec(module) is None]:
        raise BackendError(missing_extra_message(extra, f"The back end {name!r}", " and ".join(missing)))


class Backends:
    """The mesh and splat back ends of one worker."""

    def __init__(self, mesh: str = "auto", splat: str = "auto") -> None:
        self.mesh: MeshBackend
        self.splat: SplatBackend
        warnings = logging.handlers.BufferingHandler(capacity=100)
        warnings.setLevel(logging.WARNING)
        log.addHandler(warnings)
        try:
            # In this order, since importing Triton crashes once Mesa has loaded an LLVM of its own.
            splat, self.splat = open_backend("splat", splat)
            mesh, self.mesh = open_backend("mesh", mesh)
        finally:
            log.removeHandler(warnings)
        # How many captures are worth drawing at once. Only a GPU gains from more than one.
        self.batch = max(getattr(backend, "batch", 1) for backend in (self.mesh, self.splat))
        self.names = (mesh, splat)
        self.gpu = None  # With both of the GPU's back ends, the whole frame stays on it.
        if self.names == (_ON_GPU["mesh"], _ON_GPU["splat"]):
            from tickcam.render.gpu.renderer import GpuBackends

            self.gpu = GpuBackends(cast(Any, self.mesh), cast(Any, self.splat))
        # Nobody may read a worker's own log, so these warnings are sent to the simulation.
        self.notice = " ".join(record.getMessage() for record in warnings.buffer)[:NOTICE_LENGTH_MAX]
        self.identity = RendererIdentity(
            name="tickcam",
            version=RENDERER_VERSION,
            backends=f"mesh={mesh}/{self.mesh.version} splat={splat}/{self.splat.version}",
            hardware=" and ".join(dict.fromkeys((self.mesh.hardware, self.splat.hardware))),
        )
