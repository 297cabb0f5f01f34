"""`tickcam run`: hosts the user's model with the user's sensors."""

import math
from enum import StrEnum
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from tickcam.cli import options
from tickcam.errors import InputError

# Any slower, and one step of a millisecond would take a second.
REALTIME_MIN = 1e-3


class Mode(StrEnum):
    lockstep = "lockstep"
    live = "live"


def run(
    rig: Annotated[Path, Argument(metavar="RIG", help=options.RIG_HELP)],
    model: Annotated[Path, Option(metavar="FILE", help="The MuJoCo model: MJCF, URDF or MJB.")],
    scene: Annotated[
        Path | None, Option(metavar="PATH", help="A splat file or a scene package to stand the model in.")
    ] = None,
    up: Annotated[str | None, Option(metavar="AXIS", help="The scene's up axis: +z, +y or -y.")] = None,
    seconds: options.Seconds = 5,
    workers: options.Workers = 1,
    out: options.Out = Path("out/run"),
    keyframe: Annotated[str | None, Option(metavar="NAME", help="Start here, not at the first.")] = None,
    passive: Annotated[bool, Option("--passive", help="Do not hold torque-driven joints in place.")] = False,
    mode: Annotated[Mode, Option(help="Wait for every sample, or drop the late ones.")] = Mode.lockstep,
    realtime: Annotated[
        float | None,
        Option(metavar="FACTOR", help="Pace to this multiple of the wall clock. Live mode defaults to 1."),
    ] = None,
) -> None:
    """Simulate your model with your sensors, and film what they sense."""
    from tickcam import Rig, Scene, Splat
    from tickcam.cli import physics
    from tickcam.cli.host import Job, host
    from tickcam.scene.package.location import is_package
    from tickcam.sim.models import start_state
    from tickcam.sim.package_models import load_in

    options.check_seconds(seconds)
    if realtime is None:
        # Unpaced, a live simulation would be over before its first frames were drawn.
        realtime = 1 if mode is Mode.live else math.inf
    if not realtime >= REALTIME_MIN:
        raise InputError(f"--realtime must be {REALTIME_MIN:g} or more, not {realtime:g}.")
    if up is not None and scene is None:
        raise InputError("--up turns a scene upright; give --scene too.")
    package = scene if scene is not None and is_package(scene) else None
    if up is not None and package:
        raise InputError("--up is for a splat file; a scene package is upright already.")
    sensors = Rig.load(rig)
    if not (sensors.cameras or sensors.lidars):
        raise InputError(f"{rig} has no sensors to film; add one under `cameras` or `lidars`.")
    splats = () if scene is None or package else (Splat(scene, up=up),)
    with physics.tidy_mujoco():
        mj_model = load_in(package, model)[1]
        data = start_state(mj_model, keyframe)
    options.prepare_folder(out)
    job = Job(
        rig=sensors,
        scene=Scene(splats=splats, package=package),
        control=None if passive else physics.holder(mj_model, data),
        seconds=seconds,
        workers=workers,
        out=out,
        mode=mode.value,
        realtime=realtime,
    )
    host(mj_model, data, job)
