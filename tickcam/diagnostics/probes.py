"""Asks one question of the machine in a process of its own, since a driver may crash or hang."""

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
from tickcam.render import devices, registry

_LAST_WORDS_BYTES = 500

ProbeResult = dict[str, Any]


def probe(*question: str, timeout_s: float) -> ProbeResult:
    """Return the answer. Its `problem` is None, or says why the rest is missing."""
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(os.path.abspath(path) for path in sys.path)}
    # Files, since a pipe stays open for as long as any compiler that a back end has started.
    with tempfile.TemporaryFile() as answer, tempfile.TemporaryFile() as noise:
        child = subprocess.Popen(
            [sys.executable, "-P", "-m", "tickcam.diagnostics.probes", *question],
            stdin=subprocess.DEVNULL,
            stdout=answer,
            stderr=noise,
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
        answer.seek(0)
        with contextlib.suppress(ValueError):
            return json.load(answer)
        noise.seek(max(0, noise.seek(0, os.SEEK_END) - _LAST_WORDS_BYTES))
        words = " ".join(noise.read().decode(errors="replace").split())
    fate = f"crashed ({signal.strsignal(-status)})" if status < 0 else f"exited with status {status}"
    return {"problem": f"It {fate}. {words}".strip()}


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
    if (found := devices.cuda_devices()) is None:
        raise BackendError("NVIDIA's driver is not installed.")
    return {"devices": [dataclasses.asdict(device) for device in found]}


def _egl() -> ProbeResult:
    fields = "name", "is_software", "uuid", "cuda_number"
    return {"devices": [{name: getattr(each, name) for name in fields} for each in devices.egl_devices()]}


def _backend(role: registry.Role, name: str) -> ProbeResult:
    """A back end works only if it draws what it should."""
    from tickcam.conformance import check

    _, backend = registry.open_backend(role, name)
    results = check(**{str(role): backend})
    if failed := [result for result in results if not result.ok]:
        raise BackendError(
            f"It fails {len(failed)} of {len(results)} claims, first: {failed[0].claim}. "
            f"For all, run `python -m tickcam.conformance --{role} {name}`."
        )
    return {"version": backend.version, "hardware": backend.hardware}


def _auto(role: registry.Role) -> ProbeResult:
    choice = registry.choose(role)
    return {"name": choice.name, "reason": choice.reason}


_QUESTIONS: dict[str, Callable[..., ProbeResult]] = {
    "mujoco": _mujoco,
    "processor": _processor,
    "cuda": _cuda,
    "egl": _egl,
    "backend": _backend,
    "auto": _auto,
}


def _main(question: str, *arguments: str) -> None:
    with os.fdopen(os.dup(1), "w") as out:
        os.dup2(2, 1)  # Whatever a driver prints is no part of the answer.
        try:
            answer = _QUESTIONS[question](*arguments) | {"problem": None}
        except TickcamError as error:
            answer = {"problem": str(error)}
        json.dump(answer, out)
    os._exit(0)  # A driver may also hang as it unloads.


if __name__ == "__main__":
    _main(*sys.argv[1:])
