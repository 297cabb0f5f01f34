"""`tickcam demo`: the main job on built-in assets."""

import tempfile
from pathlib import Path

from tickcam.cli import options
from tickcam.cli.console import say
from tickcam.errors import TickcamError


def demo(
    seconds: options.Seconds = 8, out: options.Out = Path("out/demo"), workers: options.Workers = 1
) -> None:
    """Drive a small robot through a generated splat room, and film what it senses."""
    from tickcam import Scene, Splat
    from tickcam.cli.host import Job, host
    from tickcam.cli.showroom import room, rover

    options.check_seconds(seconds)
    options.prepare_folder(out)
    say("Furnishing the room.")
    with tempfile.TemporaryDirectory(prefix="tickcam-") as folder:
        room_file = Path(folder, "room.ply")
        try:
            room.write_room(room_file)
        except OSError as error:
            raise TickcamError(
                f"Cannot write to {folder}: {error.strerror}. Set TMPDIR to another folder."
            ) from None
        scene = Scene(splats=(Splat(room_file),))
        job = Job(rig=rover.RIG, scene=scene, control=rover.drive, seconds=seconds, workers=workers, out=out)
        host(*rover.load(), job)
