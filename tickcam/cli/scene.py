"""`tickcam scene`: makes scene packages."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from tickcam.cli.console import report_errors, results
from tickcam.errors import printable

if TYPE_CHECKING:
    from tickcam.authoring.builder.layout import BuildStats

scenes = typer.Typer(no_args_is_help=True, help="Make scene packages.")

PointPair = tuple[float, float, float, float, float, float]

_SCALE_SOURCES = {
    "table": "from the height of the table top",
    "ceiling": "from the height of the ceiling",
    "length": "from the length given",
    "scale": "as given",
    "nothing": "the file's own units, taken as metres below",
}


@scenes.command()
@report_errors()
def build(
    capture: Annotated[Path, Argument(metavar="CAPTURE", help="A splat file of a room.")],
    out: Annotated[Path, Option(metavar="DIR", help="The package's folder, which must be new or empty.")],
    up: Annotated[
        str | None,
        Option(metavar="AXIS", help="The file's axis nearest to up, such as -y. Else it is found."),
    ] = None,
    height: Annotated[
        float | None, Option(metavar="M", help="Metres from the floor to the level that --of names.")
    ] = None,
    of: Annotated[str, Option(metavar="LEVEL", help="table (the largest top) or ceiling.")] = "table",
    length: Annotated[
        float | None, Option(metavar="M", help="Metres between the points of --between.")
    ] = None,
    between: Annotated[
        PointPair | None, Option(metavar="X Y Z X Y Z", help="Two points, in the file's coordinates.")
    ] = None,
    scale: Annotated[float | None, Option(metavar="S", help="Metres per unit of the file.")] = None,
    boxes: Annotated[int, Option(metavar="N", help="The most collision boxes to make.")] = 200,
) -> None:
    """Level and scale a capture, and give it collision geometry and a spawn pose."""
    from tickcam.authoring.builder.options import BuildOptions
    from tickcam.authoring.builder.package import PREVIEW_NAME, build_package

    request = BuildOptions(
        up=up, height=height, of=of, length=length, between=between, scale=scale, boxes=boxes
    )
    rows = _rows(build_package(capture, out, request)) | {"Preview": printable(out / PREVIEW_NAME)}
    for label, text in rows.items():
        results.print(f"{label:<14}{text}", soft_wrap=True)


def _rows(findings: "BuildStats") -> dict[str, str]:
    from tickcam.authoring.builder.layout import SURE_UP_LEAD

    lead = findings.up_lead
    if lead is None:
        certainty = "near the axis given"
    else:
        verdict = "sure" if lead >= SURE_UP_LEAD else "a guess"
        certainty = f"{verdict}, at {min(lead, 99):.1f} times the runner-up's score"
    spreads = {"Floor error": findings.floor, "Top error": findings.tops, "Surface error": findings.surface}
    return {
        "Up": f"({', '.join(f'{each:z.3f}' for each in findings.up_in_file)}) in the file: {certainty}",
        "Scale": f"{findings.scale:.5g} m per unit: {_SCALE_SOURCES[findings.scale_from]}",
        "Gaussians": f"{findings.gaussians:,} kept, {findings.floaters:,} floaters dropped",
        "Collision": f"a floor and {findings.boxes} boxes",
        "Spawn": f"the origin, facing +x, with {findings.clearance_m:.2f} m free all round",
    } | {
        label: f"median {spread.median_mm:.1f} mm, 90% within {spread.p90_mm:.1f} mm"
        for label, spread in spreads.items()
        if spread
    }
