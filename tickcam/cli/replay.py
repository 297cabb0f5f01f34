"""`tickcam replay`: renders a recording again, and films it."""

import contextlib
from pathlib import Path
from typing import Annotated

from typer import Option

from tickcam.cli import options
from tickcam.cli.console import ended_by_signals, printable, results, show_paths, warn


def replay(
    recording: options.Recording,
    rig: Annotated[Path | None, Option(metavar="FILE", help="Another rig: a file or a preset.")] = None,
    scene: Annotated[Path | None, Option(metavar="PATH", help="Another splat file or scene package.")] = None,
    up: options.Up = None,
    model: options.StandIn = None,
    mesh: options.MeshBackend = "auto",
    splat: options.SplatBackend = "auto",
    workers: options.Workers = 1,
    out: options.Out = Path("out/replay"),
    record: Annotated[
        Path | None, Option(metavar="FILE", help="Record the replay to this MCAP file.")
    ] = None,
    view: Annotated[bool, Option("--view", help="Show the replay in Rerun.")] = False,
    view_file: Annotated[Path | None, Option(metavar="F.rrd", help="Save that view, with no window.")] = None,
    bridge_config: Annotated[
        Path | None, Option(metavar="FILE", help="Topics, frames and rates for --record, as in tickcam run.")
    ] = None,
) -> None:
    """Render a recording again with no physics, with the same or another rig, scene or back end."""
    from tickcam import Rig
    from tickcam.bridges.recording.reading import Recording
    from tickcam.bridges.recording.rerender import rendering, rerender
    from tickcam.bridges.recording.restage import restage
    from tickcam.cli import physics, reel
    from tickcam.cli.film import PICTURE_NAME, VIDEO_NAME
    from tickcam.cli.outlets import check_paths, open_outlets, read_outlets

    other_rig = None if rig is None else Rig.load(rig)
    other_scene = options.scene_of(scene, up) if scene or up else None
    outlets = read_outlets(bridge_config, view=view_file or view, record=record)
    inputs = {"the rig": rig, "the model": model, "the scene": scene, "the bridge config": bridge_config}
    check_paths(inputs | {"the recording": recording}, out=out, record=record, view_file=view_file)
    with (
        ended_by_signals(),
        physics.tidy_mujoco(),
        Recording(recording) as file,
        contextlib.ExitStack() as resources,
    ):
        filmed = reel.rig_to_film(file, other_rig)
        options.prepare_folder(out)
        sinks = list(open_outlets(outlets, resources).values())
        channel = resources.enter_context(rendering(workers, mesh, splat))
        if other_rig or other_scene or model or sinks:
            samples = restage(file, channel, rig=other_rig, scene=other_scene, model=model, sinks=sinks)
        else:
            samples = ((each.spec.name, each.sample) for each in rerender(file, channel))
        counts = reel.film(samples, filmed, out, file)
    if not file.is_whole:
        warn(f"{file.path} was never closed, so it was read up to its last whole chunk.")
    for name, count in counts.items():
        results.print(f"{printable(name)}: {count:,} sample{'s' * (count != 1)}", soft_wrap=True)
    show_paths(Video=out / VIDEO_NAME, Picture=out / PICTURE_NAME, Record=record)
