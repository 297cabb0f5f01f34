"""`tickcam replay`: renders a recording again, and writes a video of it."""

import contextlib
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, TypeVar

from rich.progress import Progress
from typer import Option

from tickcam.cli import options
from tickcam.cli.console import (
    interrupt_on_signals,
    messages,
    redirect_mujoco_messages,
    results,
    show_paths,
    warn,
)
from tickcam.errors import printable

if TYPE_CHECKING:
    from tickcam.recording.reader import Recording

T = TypeVar("T")


def replay(
    recording: options.RecordingArgument,
    rig: Annotated[Path | None, Option(metavar="FILE", help="Another rig: a file or a preset.")] = None,
    scene: Annotated[Path | None, Option(metavar="PATH", help="Another splat file or scene package.")] = None,
    up: options.UpOption = None,
    ambient_gain: options.AmbientGainOption = None,
    model: options.ReplacementModelOption = None,
    mesh: options.MeshOption = "auto",
    splat: options.SplatOption = "auto",
    workers: options.WorkersOption = 1,
    out: options.OutOption = Path("out/replay"),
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
    from tickcam.cli.bridge_config import open_bridges, read_bridge_config
    from tickcam.recording.reader import Recording
    from tickcam.replay.rerender import open_render_client, rerender
    from tickcam.replay.state_replay import replay_states
    from tickcam.video import replay_video
    from tickcam.video.lidar_leveling import LidarLeveler, leveled
    from tickcam.video.writer import PICTURE_NAME, VIDEO_NAME

    other_rig = None if rig is None else Rig.load(rig)
    has_scene_flags = scene or up or ambient_gain is not None
    other_scene = options.scene_from_flags(scene, up, ambient_gain) if has_scene_flags else None
    config = read_bridge_config(bridge_config, view=view_file or view, record=record)
    inputs = {"the rig": rig, "the model": model, "the scene": scene, "the bridge config": bridge_config}
    options.check_output_paths(
        inputs | {"the recording": recording}, out=out, record=record, view_file=view_file
    )
    with (
        interrupt_on_signals(),
        redirect_mujoco_messages(),
        Recording(recording) as file,
        contextlib.ExitStack() as resources,
    ):
        video_rig = replay_video.video_rig(file, other_rig)
        options.prepare_folder(out)
        sinks = list(open_bridges(config, resources).values())
        client = resources.enter_context(open_render_client(workers, mesh, splat))
        if other_rig or other_scene or model or sinks:
            leveler = LidarLeveler()
            sinks.append(leveler)
            replayed = replay_states(file, client, rig=other_rig, scene=other_scene, model=model, sinks=sinks)
            samples = ((name, leveler.level(name, sample)) for name, sample in replayed)
        else:
            samples = (
                (each.spec.name, leveled(each.sample, each.T_world_sensor)) for each in rerender(file, client)
            )
        bar = resources.enter_context(
            Progress(console=messages, transient=True, disable=not messages.is_terminal)
        )
        counts = replay_video.write_replay_video(_with_progress(samples, bar, file), video_rig, out, file)
    if not file.is_complete:
        warn(f"{file.path} was never closed, so it was read up to its last whole chunk.")
    for name, count in counts.items():
        results.print(f"{printable(name)}: {count:,} sample{'s' * (count != 1)}", soft_wrap=True)
    show_paths(Video=out / VIDEO_NAME, Picture=out / PICTURE_NAME, Record=record)


def _with_progress(samples: Iterator[T], bar: Progress, recording: "Recording") -> Iterator[T]:
    """Pass the samples through, and show how much of the recording has been read."""
    task = bar.add_task("Replaying", total=1)
    for sample in samples:
        bar.update(task, completed=recording.fraction_read)
        yield sample
