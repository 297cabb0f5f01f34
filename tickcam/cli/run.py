"""`tickcam run`: hosts the user's model with the user's sensors."""

import math
from contextlib import ExitStack
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from tickcam.cli import options
from tickcam.cli.console import interrupt_on_signals, results
from tickcam.cli.options import RunMode
from tickcam.errors import InputError, printable

# Any slower, and one step of a millisecond would take a second.
REALTIME_MIN = 1e-3
FILMED_S, FILMED_TO = 5.0, Path("out/run")

_BRIDGES, _STEERING = "Bridges", "Steering from another process"


def _in(panel: str, text: str, *names: str, metavar: str | None = None) -> Any:
    return Option(*names, help=text, metavar=metavar, rich_help_panel=panel)


def run(
    rig: options.RigArgument,
    model: Annotated[Path, Option(metavar="FILE", help="The MuJoCo model: MJCF, URDF or MJB.")],
    scene: options.SceneOption = None,
    up: options.UpOption = None,
    seconds: Annotated[
        float | None, Option(metavar="N", help="Simulated seconds to run: 5, or inf if others take part.")
    ] = None,
    workers: options.WorkersOption = 1,
    out: Annotated[
        Path | None, Option(metavar="DIR", help="Where to film to: out/run, or nowhere if others take part.")
    ] = None,
    keyframe: Annotated[str | None, Option(metavar="NAME", help="Start here, not at the first.")] = None,
    seed: Annotated[int, Option(metavar="N", help="The seed of the sensors' noise.")] = 0,
    passive: Annotated[bool, Option("--passive", help="Do not hold torque-driven joints in place.")] = False,
    mode: Annotated[
        RunMode, Option(help="Wait for every sample and action, or never wait.")
    ] = RunMode.lockstep,
    realtime: Annotated[
        float | None,
        Option(metavar="FACTOR", help="Pace to this multiple of the wall clock; inf is unpaced."),
    ] = None,
    ros2: Annotated[bool, _in(_BRIDGES, "Publish to ROS 2 over Zenoh.", "--ros2")] = False,
    dimos: Annotated[bool, _in(_BRIDGES, "Publish to DimOS.", "--dimos")] = False,
    view: Annotated[bool, _in(_BRIDGES, "Show the run in Rerun.", "--view")] = False,
    view_file: Annotated[
        Path | None, _in(_BRIDGES, "Save that view, with no window.", metavar="F.rrd")
    ] = None,
    record: Annotated[Path | None, _in(_BRIDGES, "Record the run.", metavar="F.mcap")] = None,
    bridge_config: Annotated[
        Path | None, _in(_BRIDGES, "Endpoints, topics, frames and rates, as YAML or JSON.", metavar="FILE")
    ] = None,
    serve: Annotated[
        str | None, _in(_STEERING, "Take scenario requests, as on tcp/127.0.0.1:7450.", metavar="ENDPOINT")
    ] = None,
    paused: Annotated[bool, _in(_STEERING, "Wait for a request to step or resume.", "--paused")] = False,
    control: Annotated[str | None, _in(_STEERING, "Open a control channel.", metavar="NAME")] = None,
    control_hz: Annotated[float, _in(_STEERING, "Its observations a simulated second.", metavar="N")] = 50,
    control_timeout: Annotated[
        float, _in(_STEERING, "Seconds that lockstep waits for an action.", metavar="N")
    ] = 60,
) -> None:
    """Simulate your model with your sensors: film it, record it, or host it for your own stack."""
    from tickcam import Rig, SimSession
    from tickcam.cli.bridge_config import check_paths, open_bridges, read_bridge_config
    from tickcam.cli.progress import run_and_report
    from tickcam.hosting import joint_hold
    from tickcam.hosting.loop import SimLoop
    from tickcam.hosting.scenario_server import ScenarioServer
    from tickcam.runtime.arguments import check_seed

    is_watched = ros2 or dimos or (view and not view_file)
    is_hosted = is_watched or serve is not None or control is not None
    if seconds is None:
        seconds = math.inf if is_hosted else FILMED_S
    if seconds != math.inf:
        options.check_seconds(seconds)
    if realtime is None:
        # Unpaced, a run would be over before its frames were drawn or anyone had seen them.
        is_led = mode is RunMode.lockstep and (control is not None or not is_hosted)
        realtime = math.inf if is_led else 1
    if not realtime >= REALTIME_MIN:
        raise InputError(f"--realtime must be {REALTIME_MIN:g} or more, not {realtime:g}.")
    for flag, value in {"--control-hz": control_hz, "--control-timeout": control_timeout}.items():
        if not 1e-6 <= value < math.inf:
            raise InputError(f"{flag} must be a finite number above 0, not {value:g}.")
    if paused and serve is None:
        raise InputError("Nothing could end a --paused run; give --serve too.")
    check_seed(seed)
    sensors, world = Rig.load(rig), options.scene_from_flags(scene, up)
    out = out or (None if is_hosted else FILMED_TO)
    if out and not (sensors.cameras or sensors.lidars):
        if not (record or view_file):
            raise InputError(f"{rig} has no sensors to film; add one under `cameras` or `lidars`.")
        out = None
    outlets = read_bridge_config(bridge_config, ros2=ros2, dimos=dimos, view=view_file or view, record=record)
    inputs = {"the rig": rig, "the model": model, "the scene": scene, "the bridge config": bridge_config}
    check_paths(inputs, out=out, record=record, view_file=view_file)

    with interrupt_on_signals(), joint_hold.redirect_mujoco_messages(), ExitStack() as resources:
        # What is quick to refuse comes before the workers start.
        if out:
            options.prepare_folder(out)
        server, drive = None, None
        if serve is not None:
            server = resources.enter_context(ScenarioServer(serve))
            results.print(f"Serving: {printable(server.endpoint)}", soft_wrap=True)
        if control is not None:
            from tickcam.hosting.control_server import ControlServer

            patience_s = control_timeout if mode is RunMode.lockstep else None
            drive = resources.enter_context(ControlServer(control, control_hz, patience_s))
        bridges = open_bridges(outlets, resources)
        sinks = list(bridges.values())
        session = resources.enter_context(
            SimSession.load(
                model, sensors, scene=world, keyframe=keyframe, workers=workers, mode=mode.value, sinks=sinks
            )
        )
        hold = None if passive else joint_hold.pd_hold(session.model, session.data)
        loop = SimLoop(session, control=hold, realtime=realtime, server=server, drive=drive, paused=paused)
        run_and_report(session, sensors, loop, seconds=seconds, out=out, seed=seed, bridges=bridges)
