"""The options that commands share, and their checks."""

import tempfile
from pathlib import Path
from typing import Annotated

import typer

from tickcam.errors import InputError

SECONDS_MAX = 1e6
RIG_HELP = "The sensors: a YAML or JSON file, or unitree-go2, unitree-g1 or ufactory-xarm7."

Seconds = Annotated[float, typer.Option(metavar="N", help="Simulated seconds to run.")]
Workers = Annotated[int, typer.Option(metavar="N", help="Render processes; 0 renders in this one.")]
Out = Annotated[Path, typer.Option(metavar="DIR", help="The folder for the video and the picture.")]


def check_seconds(seconds: float) -> None:
    if not 0 <= seconds <= SECONDS_MAX:
        raise InputError(f"--seconds must be from 0 to {SECONDS_MAX:,.0f}, not {seconds:g}.")


def prepare_folder(out: Path) -> None:
    """Make sure that the results can be written, before any time is spent on them."""
    try:
        out.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=out).close()
    except OSError as error:
        reason = "it is a file" if isinstance(error, FileExistsError) else error.strerror
        raise InputError(f"Cannot write to {out}: {reason}. Give --out another folder.") from None
