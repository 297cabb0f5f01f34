"""`tickcam demo`: simulates the built-in robot in a generated room, and writes a video of its sensors."""

import tempfile
from pathlib import Path

from tickcam.cli import options
from tickcam.cli.console import interrupt_on_signals, redirect_mujoco_messages, say
from tickcam.errors import TickcamError


def demo(
    seconds: options.SecondsOption = 8,
    out: options.OutOption = Path("out/demo"),
    workers: options.WorkersOption = 1,
) -> None:
    """Drive a small robot through a generated splat room, and film what it senses."""
    from tickcam import Scene, SimSession, Splat, attach
    from tickcam.cli.progress import run_and_report
    from tickcam.demo import room, rover
    from tickcam.hosting.loop import SimLoop

    options.check_seconds(seconds)
    options.prepare_folder(out)
    say("Furnishing the room.")
    with interrupt_on_signals(), tempfile.TemporaryDirectory(prefix="tickcam-") as folder:
        room_file = Path(folder, "room.ply")
        try:
            room.write_room(room_file)
        except OSError as error:
            raise TickcamError(
                f"Cannot write to {folder}: {error.strerror}. Set TMPDIR to another folder."
            ) from None
        scene = Scene(splats=(Splat(room_file),))
        with (
            redirect_mujoco_messages(),
            attach(*rover.load(), rover.RIG, scene=scene, workers=workers) as sensors,
        ):
            session = SimSession(sensors, None, None, None, None)
            run_and_report(
                session, rover.RIG, SimLoop(session, control=rover.drive), seconds=seconds, out=out
            )
