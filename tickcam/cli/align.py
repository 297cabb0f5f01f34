"""`tickcam align`: exits with 0 on a fit that can be trusted, 1 on any other, and 2 on bad input."""

from pathlib import Path
from typing import Annotated

import msgspec
import typer
from typer import Argument, Option

from tickcam.cli import options
from tickcam.cli.console import EXIT_FAILED, redirect_mujoco_messages, results
from tickcam.errors import printable

# A georeferenced splat rotates about a distant origin, so past this its placement is printed in full.
_NEAR_ORIGIN_M = 100


def align(
    splat: Annotated[Path, Argument(metavar="SPLAT", help="The splat file to place.")],
    to: Annotated[Path, Option(metavar="MODEL", help="The MJCF file whose geometry it shows.")],
    up: options.UpOption = None,
    body: Annotated[str | None, Option(metavar="NAME", help="Fit to this body, not the world.")] = None,
    pairs: Annotated[
        Path | None, Option(metavar="FILE", help="Fit to points: x y z in the file, x y z in the model.")
    ] = None,
    as_json: options.JsonOption = False,
) -> None:
    """Find the scale, rotation and position that put a splat on a model's geometry."""
    from tickcam.authoring.align import align as fit_splat

    with redirect_mujoco_messages():
        fit = fit_splat(splat, to, up=up, body=body, pairs=pairs)
    if as_json:
        lines = [msgspec.json.format(msgspec.json.encode(fit)).decode()]
    else:
        digits = 7 if max(map(abs, fit.pos)) < _NEAR_ORIGIN_M else 16
        pos, quat = (", ".join(f"{x:.{digits}g}" for x in numbers) for numbers in (fit.pos, fit.quat_wxyz))
        placement = f"up={fit.up!r}, pos=({pos}), quat_wxyz=({quat}), scale={fit.scale:.{digits}g}"
        lines = [
            f"tickcam.Splat({str(splat)!r}, {f'body={body!r}, ' if body else ''}{placement})",
            *(f"Note: {printable(note)}" for note in fit.notes),
            f"Align: {'fitted' if fit.ok else 'FAILED'}, with an error of {fit.error_mm:.1f} mm RMS",
        ]
    results.print("\n".join(lines), soft_wrap=True)
    raise typer.Exit(0 if fit.ok else EXIT_FAILED)
