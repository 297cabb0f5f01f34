"""`tickcam demo`: the main job on built-in assets."""

import tempfile
from pathlib import Path

from tickcam.cli import options
from tickcam.cli.console import ended_by_signals, say
from tickcam.errors import TickcamError


def demo(
    seconds: options.Seconds = 8, out: options.Out = Path("out/demo"), workers: options.Workers = 1
) -> None:
    """Drive a small robot through a generated splat room, and film what it senses."""
    from tickcam import Scene, SimSession, Splat, attach
    from tickcam.cli.host import host
    from tickcam.cli.physics import tidy_mujoco
    from tickcam.cli.showroom import room, rover
    from tickcam.hosting.loop import Loop

    options.check_seconds(seconds)
    options.prepare_folder(out)
    say("Furnishing the room.")
    with ended_by_signals(), tempfile.TemporaryDirectory(prefix="tickcam-") as folder:
        room_file = Path(folder, "room.ply")
        try:
            room.write_room(room_file)
        except OSError as error:
            raise TickcamError(
                f"Cannot write to {folder}: {error.strerror}. Set TMPDIR to another folder."
            ) from None
        scene = Scene(splats=(Splat(room_file),))
        with tidy_mujoco(), attach(*rover.load(), rover.RIG, scene=scene, workers=workers) as sensors:
            session = SimSession(sensors, None, None, None)
            host(session, rover.RIG, Loop(session, control=rover.drive), seconds=seconds, out=out)
