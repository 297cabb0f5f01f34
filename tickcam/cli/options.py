"""The arguments and options that several commands share, and their validation."""

import itertools
import os
import tempfile
from collections.abc import Mapping
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from tickcam.errors import InputError

if TYPE_CHECKING:
    from tickcam import Scene

SECONDS_MAX = 1e6

RigArgument = Annotated[
    Path,
    Argument(
        metavar="RIG", help="The sensors: a YAML or JSON file, or unitree-go2, unitree-g1 or ufactory-xarm7."
    ),
]
WorkersOption = Annotated[int, Option(metavar="N", help="Render processes; 0 renders in this one.")]
OutOption = Annotated[Path, Option(metavar="DIR", help="The folder for the video and the picture.")]
JsonOption = Annotated[bool, Option("--json", help="Print JSON, not a table.")]
SceneOption = Annotated[
    Path | None, Option(metavar="PATH", help="A splat file or a scene package to stand the model in.")
]
UpOption = Annotated[str | None, Option(metavar="AXIS", help="The splat file's up axis: +z, +y or -y.")]
AmbientGainOption = Annotated[
    float | None, Option(metavar="G", help="Scale the light that the scene's splats shed on geoms.")
]
MeshOption = Annotated[str, Option(metavar="NAME", help="The back end that draws geoms.")]
SplatOption = Annotated[str, Option(metavar="NAME", help="The back end that draws splats.")]
RecordingArgument = Annotated[
    Path, Argument(metavar="RECORDING", help="An MCAP file from tickcam run --record.")
]
ReplacementModelOption = Annotated[
    Path | None, Option(metavar="FILE", help="A model to stand in for the recorded one.")
]


class Base(StrEnum):
    dynamic = "dynamic"
    kinematic = "kinematic"


class RunMode(StrEnum):
    lockstep = "lockstep"
    live = "live"


def check_seconds(seconds: float) -> None:
    if not 0 <= seconds <= SECONDS_MAX:
        raise InputError(f"--seconds must be from 0 to {SECONDS_MAX:,.0f}, not {seconds:g}.")


def prepare_folder(out: Path) -> None:
    """Create the output folder and check that it is writable, before any time is spent on the results."""
    try:
        out.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=out).close()
    except OSError as error:
        reason = "it is a file" if isinstance(error, FileExistsError) else error.strerror
        raise InputError(f"Cannot write to {out}: {reason}. Give --out another folder.") from None


def check_output_paths(
    inputs: Mapping[str, Path | None], *, out: Path | None, record: Path | None, view_file: Path | None
) -> None:
    """Refuse two outputs with one path, or an output that is an input. `inputs` are keyed by description."""
    from tickcam.video.writer import PICTURE_NAME, VIDEO_NAME

    outputs = {"--record": record, "--view-file": view_file, "--out": out}
    if out:
        outputs |= {"the video": out / VIDEO_NAME, "the picture": out / PICTURE_NAME}
    for (first, a), (second, b) in itertools.combinations(outputs.items(), 2):
        if _is_same_file(a, b):
            raise InputError(f"{a} is the path of both {first} and {second}. Give each its own.")
    for (what, source), (option, path) in itertools.product(inputs.items(), outputs.items()):
        if option != "--out" and _is_same_file(source, path):
            raise InputError(f"{path} is {what} itself, which is never written to. Give another path.")


def _is_same_file(a: Path | None, b: Path | None) -> bool:
    if a is None or b is None:
        return False
    first, second = (os.path.realpath(os.path.expanduser(each)) for each in (a, b))
    if os.path.exists(first) and os.path.exists(second):
        return os.path.samefile(first, second)
    return first == second


def scene_from_flags(path: Path | None, up: str | None, ambient_gain: float | None = None) -> "Scene":
    """Return the scene that `--scene`, `--up` and `--ambient-gain` describe."""
    from tickcam import Scene, Splat
    from tickcam.scene.package.location import is_package

    if path is None:
        if up is not None:
            raise InputError("--up turns a scene upright; give --scene too.")
        if ambient_gain is not None:
            raise InputError("--ambient-gain scales a scene's light; give --scene too.")
        return Scene()
    gain = 1.0 if ambient_gain is None else ambient_gain
    if not is_package(path):
        return Scene(splats=(Splat(path, up=up),), ambient_gain=gain)
    if up is not None:
        raise InputError("--up is for a splat file; a scene package is upright already.")
    return Scene(package=path, ambient_gain=gain)
