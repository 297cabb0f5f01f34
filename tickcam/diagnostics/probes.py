"""Probes MuJoCo, the devices and the back ends, each in a subprocess, since a driver may crash or hang."""

import dataclasses
import os
from collections.abc import Callable
from typing import Any

from tickcam.errors import BackendError, TickcamError
from tickcam.render import devices, egl, registry
from tickcam.render.startup.child import run_in_child
from tickcam.render.startup.verdicts import forget_failures

ProbeResult = dict[str, Any]


def probe(*topic: str, timeout_s: float) -> ProbeResult:
    """Run the probe that `topic` names, with the rest of `topic` as its arguments.

    It may take any time, but only `timeout_s` without progress.
    The result's `problem` is None, or says why its other entries are missing.
    """
    try:
        return run_in_child(f"{__name__}:run_probe", *topic, silence_s=timeout_s) | {"problem": None}
    except BackendError as error:
        return {"problem": str(error)}


def run_probe(topic: str, *arguments: str) -> ProbeResult:
    return _PROBES[topic](*arguments)


def _mujoco() -> ProbeResult:
    try:
        import mujoco

        model = mujoco.MjModel.from_xml_string("<mujoco/>")
        mujoco.mj_step(model, mujoco.MjData(model))
    except Exception as error:  # A damaged installation can raise anything.
        # MuJoCo loads this OpenGL platform as it is imported, though tickcam has no need of one.
        setting = f" with MUJOCO_GL={os.environ['MUJOCO_GL']}" if "MUJOCO_GL" in os.environ else ""
        raise TickcamError(f"It cannot load{setting}. {type(error).__name__}: {error}") from None
    return {"version": mujoco.mj_versionString()}


def _processor() -> ProbeResult:
    from tickcam.machine import usable_cores
    from tickcam.render.kernels.jit import instruction_set

    return {"cores": usable_cores(), "instruction_set": instruction_set()}


def _cuda() -> ProbeResult:
    found = devices.cuda_devices()
    if found is None:
        raise BackendError("NVIDIA's driver is not installed.")
    return {"devices": [dataclasses.asdict(device) for device in found]}


def _egl() -> ProbeResult:
    fields = "name", "is_software", "uuid", "cuda_number"
    return {"devices": [{name: getattr(each, name) for name in fields} for each in egl.egl_devices()]}


def _backend(role: registry.Role, name: str) -> ProbeResult:
    """A back end counts as working only if it passes the conformance suite."""
    from tickcam.conformance.suite import check_choices

    choice = registry.choose({role: name})[role]
    backend = choice.backend
    results = check_choices({role: choice})
    failed = [result for result in results if not result.ok]
    if failed:
        raise BackendError(
            f"It fails {len(failed)} of {len(results)} claims, first: {failed[0].claim}. "
            f"For all, run `python -m tickcam.conformance --{role} {name}`."
        )
    return {"version": backend.version, "hardware": backend.hardware}


def _auto() -> ProbeResult:
    """The roles are chosen together, since the two GPU back ends must also pass as a pair."""
    forget_failures()
    choices = registry.choose(dict.fromkeys(registry.ROLES, "auto"))
    return {role: {"name": choice.name, "reason": choice.reason} for role, choice in choices.items()}


_PROBES: dict[str, Callable[..., ProbeResult]] = {
    "mujoco": _mujoco,
    "processor": _processor,
    "cuda": _cuda,
    "egl": _egl,
    "backend": _backend,
    "auto": _auto,
}
