"""`tickcam scene`: makes scene packages."""

from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from rich.progress import Progress
from typer import Argument, Option

from tickcam.cli.console import messages, report_errors, results
from tickcam.errors import printable

if TYPE_CHECKING:
    from tickcam.authoring.builder.stats import BuildStats, ErrorStats

scenes = typer.Typer(no_args_is_help=True, help="Make scene packages.")

PointPair = tuple[float, float, float, float, float, float]

_SCALE_SOURCES = {
    "table": "from the height of the table top",
    "ceiling": "from the height of the ceiling",
    "length": "from the length given",
    "scale": "as given",
    "format": "as its format states",
    "nothing": "the file's own units, taken as metres below",
}


@scenes.command()
@report_errors()
def build(
    capture: Annotated[Path, Argument(metavar="CAPTURE", help="A room: a splat file, or a GLB, OBJ or USD.")],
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
    boxes: Annotated[
        int | None, Option(metavar="N", help="The most collision boxes to make. Else none is left out.")
    ] = None,
) -> None:
    """Level and scale a room, and give it collision geometry, a spawn pose, a map and places."""
    from tickcam.authoring.builder.options import BuildOptions
    from tickcam.authoring.builder.package import MAP_NAME, PREVIEW_NAME, build_package

    options = BuildOptions(
        up=up, height=height, of=of, length=length, between=between, scale=scale, boxes=boxes
    )
    stats, places = build_package(capture, out, options, _progress_bar)
    counts = Counter(place.kind for place in places.values())
    rows = _rows(stats) | {
        "Places": f"rooms: {counts['room']}; tops of tables and counters: {counts['top']}",
        "Map": printable(out / MAP_NAME),
        "Preview": printable(out / PREVIEW_NAME),
    }
    for label, text in rows.items():
        results.print(f"{label:<14}{text}", soft_wrap=True)


@scenes.command()
@report_errors()
def demo(
    out: Annotated[Path, Option(metavar="DIR", help="The package's folder, which must be new or empty.")],
) -> None:
    """Generate a small furnished flat, with collision geometry, a spawn pose, a map and places."""
    from tickcam.demo.flat import write_flat

    package = write_flat(out)
    rows = {"Package": printable(out), "Places": ", ".join(package.places)}
    for label, text in rows.items():
        results.print(f"{label:<14}{text}", soft_wrap=True)


@contextmanager
def _progress_bar(digest: str, kind: str) -> Iterator[Callable[[float], None]]:
    """Show the progress of what is built once for a splat. A build inside another gets a line of its own."""
    with Progress(console=messages, transient=True, disable=not messages.is_terminal) as bar:
        task = bar.add_task(f"Building its {kind}, once", total=1, visible=False)
        yield lambda share: bar.update(task, completed=share, visible=True)


def _rows(stats: "BuildStats") -> dict[str, str]:
    from tickcam.authoring.builder.layout import SURE_UP_LEAD

    lead = stats.up_lead
    if lead is None:
        certainty = "near the axis given"
    else:
        verdict = "sure" if lead >= SURE_UP_LEAD else "a guess"
        certainty = f"{verdict}, at {min(lead, 99):.1f} times the runner-up's score"
    if stats.gaussians:
        content = {"Gaussians": f"{stats.gaussians:,} kept, {stats.floaters:,} floaters dropped"}
    else:
        content = {"Triangles": f"{stats.triangles:,}"}
    collision = f"a floor and {stats.boxes} boxes, fitted to {stats.tolerance_mm:.0f} mm"
    if stats.unscanned_boxes:
        collision += f"; {stats.unscanned_boxes} of them close off unscanned space"
    if stats.boxes_left_out:
        collision += f"; {stats.boxes_left_out} more were left out"
    errors = {"Floor error": stats.floor, "Top error": stats.tops, "Surface error": stats.surface}
    return {
        "Up": f"({', '.join(f'{each:z.3f}' for each in stats.up_in_file)}) in the file: {certainty}",
        "Scale": f"{stats.scale:.5g} m per unit: {_SCALE_SOURCES[stats.scale_from]}",
        **content,
        "Collision": collision,
        "Spawn": f"the origin, facing +x, with {stats.clearance_m:.2f} m free all round",
        **{label: _describe_error(error) for label, error in errors.items() if error},
    }


def _describe_error(error: "ErrorStats") -> str:
    return (
        f"{error.percent_beyond:.1f}% is over {error.tolerance_mm:.0f} mm off; "
        f"median {error.median_mm:.1f} mm, 90% within {error.p90_mm:.1f} mm, worst {error.worst_mm:.0f} mm"
    )
