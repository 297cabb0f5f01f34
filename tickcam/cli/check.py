"""`tickcam check`: exits with 0 on a pass, 1 on a fail, 2 on bad input and 3 if the check could not run."""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from tickcam.cli import options
from tickcam.cli.console import EXIT_FAILED, printable, reporting, results, say
from tickcam.cli.run import Mode

if TYPE_CHECKING:
    from tickcam.checks import Report

EXIT_COULD_NOT_RUN = 3

AsJson = Annotated[bool, Option("--json", help="Print JSON, not a table.")]
ReportFolder = Annotated[Path, Option(metavar="DIR", help="The folder for the JSON and the HTML report.")]
Up = Annotated[str | None, Option(metavar="AXIS", help="The splat file's up axis: +z, +y or -y.")]

checks = typer.Typer(
    no_args_is_help=True,
    help="Check a rig, a scene or a recording. Exit 0: pass; 1: fail; 2: bad input; 3: no run.",
)


def conclude(check: Callable[[], "Report"], out: Path, as_json: bool) -> None:
    from tickcam.checks.report import NOT_CHECKED
    from tickcam.cli.physics import tidy_mujoco

    with reporting(failure_status=EXIT_COULD_NOT_RUN), tidy_mujoco():
        options.prepare_folder(out)
        report = check()
        page = report.write(out)
        results.print(report.to_json() if as_json else str(report), soft_wrap=True)
        say(f"Report: {printable(page)}")
    failed = {finding.measure for finding in report.findings if not finding.ok}
    raise typer.Exit(0 if report.ok else EXIT_COULD_NOT_RUN if failed == {NOT_CHECKED} else EXIT_FAILED)


@checks.command()
def timing(
    source: Annotated[
        Path,
        Argument(metavar="INPUT", help="A rig file or a preset; or a ROS 2 MCAP file or a rosbag2 folder."),
    ],
    model: Annotated[Path | None, Option(metavar="FILE", help="Run the rig on this model too.")] = None,
    scene: Annotated[Path | None, Option(metavar="FILE", help="A splat file to stand the model in.")] = None,
    seconds: Annotated[float | None, Option(metavar="N", help="Simulated seconds to run.")] = None,
    workers: options.Workers = 1,
    mode: Annotated[Mode, Option(help="Live mode runs in real time, and may drop.")] = Mode.lockstep,
    rig: Annotated[
        Path | None, Option(metavar="FILE", help="For a robot's bag: the rates to expect.")
    ] = None,
    tolerance_ms: Annotated[
        float | None, Option(metavar="N", help="For a robot's bag: the jitter and the skew that pass.")
    ] = None,
    out: ReportFolder = Path("out/check"),
    as_json: AsJson = False,
) -> None:
    """Check each stream's rate, jitter, gaps, duplicates, order and skew, and the time that it shows."""
    from tickcam.checks import timing as check

    conclude(
        lambda: check(
            source,
            rig=rig,
            tolerance_s=None if tolerance_ms is None else tolerance_ms / 1e3,
            model=model,
            scene=scene,
            seconds=seconds,
            workers=workers,
            mode=mode.value,
        ),
        out,
        as_json,
    )


@checks.command()
def calib(
    rig: Annotated[Path, Argument(metavar="RIG", help="The sensors: a YAML or JSON file, or a preset.")],
    model: Annotated[Path | None, Option(metavar="FILE", help="The model that the rig is for.")] = None,
    believed: Annotated[
        Path | None, Option(metavar="FILE", help="The calibration file or rig that your stack believes.")
    ] = None,
    workers: options.Workers = 1,
    out: ReportFolder = Path("out/check"),
    as_json: AsJson = False,
) -> None:
    """Check each camera's intrinsics and mount on a ChArUco target, and depth and lidar on its colours."""
    from tickcam.checks import calib as check

    conclude(lambda: check(rig, model=model, believed=believed, workers=workers), out, as_json)


@checks.command()
def align(
    scene: Annotated[str, Argument(metavar="SCENE", help="A splat file or a scene package.")],
    model: Annotated[
        Path | None, Option(metavar="FILE", help="The collision geometry; by default, the package's.")
    ] = None,
    up: Up = None,
    tolerance_mm: Annotated[float, Option(metavar="N", help="The distance that passes.")] = 10.0,
    out: ReportFolder = Path("out/check"),
    as_json: AsJson = False,
) -> None:
    """Check the distance between the splat's surface and each collision geom."""
    from tickcam.checks import align as check

    conclude(lambda: check(scene, model=model, up=up, tolerance_mm=tolerance_mm), out, as_json)
