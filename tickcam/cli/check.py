"""`tickcam check`: exits with 0 on a pass, 1 on a fail, 2 on bad input and 3 if the check could not run."""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

import tickcam.checks
from tickcam.cli import options
from tickcam.cli.console import EXIT_FAILED, redirect_mujoco_messages, report_errors, results, say
from tickcam.cli.options import RunMode

if TYPE_CHECKING:
    from tickcam.checks import Report

EXIT_COULD_NOT_RUN = 3

ReportFolderOption = Annotated[
    Path, Option(metavar="DIR", help="The folder for the JSON and the HTML report.")
]

checks = typer.Typer(
    no_args_is_help=True,
    help="Check a rig, a scene or a recording. Exit 0: pass; 1: fail; 2: bad input; 3: no run.",
)


def _run_check(check: Callable[[], "Report"], out: Path, as_json: bool) -> None:
    """Run a check, write and print its report, and exit with its status."""
    from tickcam.checks.report import NOT_CHECKED

    with report_errors(failure_status=EXIT_COULD_NOT_RUN), redirect_mujoco_messages():
        options.prepare_folder(out)
        report = check()
        page = report.write(out)
        results.print(report.to_json() if as_json else str(report), soft_wrap=True)
        say(f"Report: {page}")
    if report.ok:
        raise typer.Exit(0)
    failed = {finding.measure for finding in report.findings if not finding.ok}
    raise typer.Exit(EXIT_COULD_NOT_RUN if failed == {NOT_CHECKED} else EXIT_FAILED)


@checks.command()
def timing(
    source: Annotated[
        Path,
        Argument(metavar="INPUT", help="A rig file or a preset; or an MCAP, rosbag2 or ROS 1 bag."),
    ],
    model: Annotated[Path | None, Option(metavar="FILE", help="Run the rig on this model too.")] = None,
    scene: options.SceneOption = None,
    seconds: Annotated[float | None, Option(metavar="N", help="Simulated seconds to run.")] = None,
    workers: options.WorkersOption = 1,
    mode: Annotated[RunMode, Option(help="Live mode runs in real time, and may drop.")] = RunMode.lockstep,
    rig: Annotated[
        Path | None, Option(metavar="FILE", help="For a robot's bag: the rates to expect.")
    ] = None,
    tolerance_ms: Annotated[
        float | None, Option(metavar="N", help="For a robot's bag: the jitter and the skew that pass.")
    ] = None,
    out: ReportFolderOption = Path("out/check"),
    as_json: options.JsonOption = False,
) -> None:
    """Check each stream's rate, jitter, gaps, duplicates, order and skew, and the time that it shows."""
    _run_check(
        lambda: tickcam.checks.timing(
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
    rig: options.RigArgument,
    model: Annotated[Path | None, Option(metavar="FILE", help="The model that the rig is for.")] = None,
    believed: Annotated[
        Path | None, Option(metavar="FILE", help="The calibration file or rig that your stack believes.")
    ] = None,
    workers: options.WorkersOption = 1,
    out: ReportFolderOption = Path("out/check"),
    as_json: options.JsonOption = False,
) -> None:
    """Check each camera's intrinsics and mount on a ChArUco target, and depth and lidar on its colours."""
    _run_check(
        lambda: tickcam.checks.calib(rig, model=model, believed=believed, workers=workers), out, as_json
    )


@checks.command()
def align(
    scene: Annotated[str, Argument(metavar="SCENE", help="A splat file or a scene package.")],
    model: Annotated[
        Path | None, Option(metavar="FILE", help="The collision geometry; by default, the package's.")
    ] = None,
    up: options.UpOption = None,
    tolerance_mm: Annotated[float, Option(metavar="N", help="The distance that passes.")] = 10.0,
    ignore: Annotated[
        list[str] | None,
        Option(
            metavar="NAME",
            help="A geom that is not meant to be seen, or a place that needs none. Repeatable.",
        ),
    ] = None,
    geoms_only: Annotated[bool, Option("--geoms-only", help="Do not look for what has no geom.")] = False,
    out: ReportFolderOption = Path("out/check"),
    as_json: options.JsonOption = False,
) -> None:
    """Check that the collision geoms lie on what is seen, and that what is seen has geoms."""
    _run_check(
        lambda: tickcam.checks.align(
            scene, model=model, up=up, tolerance_mm=tolerance_mm, ignore=ignore or (), geoms_only=geoms_only
        ),
        out,
        as_json,
    )


@checks.command()
def replay(
    recording: options.RecordingArgument,
    physics: Annotated[bool, Option("--physics", help="Also step again from the recorded controls.")] = False,
    model: options.ReplacementModelOption = None,
    tolerance: Annotated[float, Option(metavar="N", help="How far qpos and qvel may be off.")] = 1e-6,
    mesh: options.MeshOption = "auto",
    splat: options.SplatOption = "auto",
    workers: options.WorkersOption = 1,
    out: ReportFolderOption = Path("out/check"),
    as_json: options.JsonOption = False,
) -> None:
    """Check that a recording renders as it did, and name the first tick and sensor that differ."""
    _run_check(
        lambda: tickcam.checks.replay(
            recording,
            physics=physics,
            model=model,
            tolerance=tolerance,
            workers=workers,
            mesh=mesh,
            splat=splat,
        ),
        out,
        as_json,
    )
