"""Probes MuJoCo, the devices and the back ends, each in a subprocess, since a driver may crash or hang."""

import contextlib
import dataclasses
import json
import os
import signal
import subprocess
import sys
import tempfile
from collections.abc import Callable
from typing import Any

from tickcam.errors import BackendError, TickcamError
from tickcam.render import devices, egl, registry

_STDERR_TAIL_BYTES = 500

ProbeResult = dict[str, Any]


def probe(*topic: str, timeout_s: float) -> ProbeResult:
    """Run the probe that `topic` names, with the rest of `topic` as its arguments.

    The result's `problem` is None, or says why its other entries are missing.
    """
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(os.path.abspath(path) for path in sys.path)}
    # Not pipes: a compiler that a back end has started would inherit them, and keep them open.
    with tempfile.TemporaryFile() as result, tempfile.TemporaryFile() as stderr:
        child = subprocess.Popen(
            [sys.executable, "-P", "-m", "tickcam.diagnostics.probes", *topic],
            stdin=subprocess.DEVNULL,
            stdout=result,
            stderr=stderr,
            env=environment,
            start_new_session=True,
        )
        try:
            status = child.wait(timeout_s)
        except subprocess.TimeoutExpired:
            return {"problem": f"It gave no answer within {timeout_s:g} s."}
        finally:
            if child.returncode is None:
                os.killpg(child.pid, signal.SIGKILL)
                with contextlib.suppress(subprocess.TimeoutExpired):  # A process stuck in a driver lives on.
                    child.wait(1)
        result.seek(0)
        with contextlib.suppress(ValueError):
            return json.load(result)
        stderr.seek(max(0, stderr.seek(0, os.SEEK_END) - _STDERR_TAIL_BYTES))
        stderr_tail = " ".join(stderr.read().decode(errors="replace").split())
    exit_reason = f"crashed ({signal.strsignal(-status)})" if status < 0 else f"exited with status {status}"
    return {"problem": f"It {exit_reason}. {stderr_tail}".strip()}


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
    from tickcam.conformance import check

    _, backend = registry.open_backend(role, name)
    results = check(**{str(role): backend})
    failed = [result for result in results if not result.ok]
    if failed:
        raise BackendError(
            f"It fails {len(failed)} of {len(results)} claims, first: {failed[0].claim}. "
            f"For all, run `python -m tickcam.conformance --{role} {name}`."
        )
    return {"version": backend.version, "hardware": backend.hardware}


def _auto(role: registry.Role) -> ProbeResult:
    choice = registry.choose(role)
    return {"name": choice.name, "reason": choice.reason}


_PROBES: dict[str, Callable[..., ProbeResult]] = {
    "mujoco": _mujoco,
    "processor": _processor,
    "cuda": _cuda,
    "egl": _egl,
    "backend": _backend,
    "auto": _auto,
}


def _main(topic: str, *arguments: str) -> None:
    with os.fdopen(os.dup(1), "w") as out:
        os.dup2(2, 1)  # Whatever a driver prints must stay out of the JSON.
        try:
            result = _PROBES[topic](*arguments) | {"problem": None}
        except TickcamError as error:
            result = {"problem": str(error)}
        json.dump(result, out)
    os._exit(0)  # A driver may also hang as it unloads.


if __name__ == "__main__":
    _main(*sys.argv[1:])
