"""`tickcam doctor`: whether MuJoCo loads, which back ends and devices work, and why the others do not."""

import json
from collections.abc import Callable
from typing import Annotated, Any

import typer
from rich.table import Column, Table
from typer import Option

from tickcam.cli import options
from tickcam.cli.console import EXIT_FAILED, messages, results
from tickcam.errors import printable


def doctor(
    as_json: options.JsonOption = False,
    timeout: Annotated[
        int, Option(metavar="SECONDS", min=1, max=86400, help="How long a probe may stall.")
    ] = 900,
) -> None:
    """Report whether MuJoCo loads, which back ends and devices work here, and why the others do not."""
    from tickcam.diagnostics.probes import ProbeResult, probe
    from tickcam.diagnostics.report import build_report, is_healthy
    from tickcam.render.startup.progress import StartupStep, reporting_to

    def probe_with_status(*topic: str) -> ProbeResult:
        label = printable(f"Probing: {' '.join(topic)}")
        with messages.status(label) as status:

            def show(step: StartupStep) -> None:
                status.update(printable(f"{label}, {step}"))

            with reporting_to(show if messages.is_terminal else None):  # With no listener, lines are logged.
                return probe(*topic, timeout_s=timeout)

    report = build_report(probe_with_status)
    if as_json:
        typer.echo(json.dumps(report, indent=2))
    else:
        results.print(_table(report))
        _show_repairs(report)
    if not is_healthy(report):
        raise typer.Exit(EXIT_FAILED)


def _show_repairs(report: dict[str, Any]) -> None:
    """Print them outside the table, which would wrap a command so that it could not be pasted."""
    for conflict in report["conflicts"]:
        results.print()
        results.print(printable(f"{conflict['problem']} To repair {conflict['module']}:"), style="yellow")
        for command in conflict["repair"]:
            results.print(printable(f"  {command}"), soft_wrap=True)


def _egl_template(device: dict[str, Any]) -> str:
    software = ", software" if device["is_software"] else ""
    uuid = ", UUID {uuid}" if device["uuid"] else ""
    return "{name}" + software + uuid


def _table(report: dict[str, Any]) -> Table:
    table = Table(Column(style="bold"), Column(overflow="fold"), box=None, show_header=False)

    def add(subject: str, result: dict[str, Any], template: str) -> None:
        problem = result.get("problem")
        line = problem or template.format_map(result)
        table.add_row(printable(subject), printable(line), style="yellow" if problem else None)

    def add_devices(subject: str, result: dict[str, Any], describe: Callable[[dict[str, Any]], str]) -> None:
        for number, device in enumerate(result.get("devices", ())):
            add(f"{subject} {number}", device, describe(device))
        if not result.get("devices"):
            add(subject, result, "none")

    versions = report["versions"]
    add("system", report, "{system}")
    add("versions", {"all": ", ".join(f"{name} {versions[name] or 'missing'}" for name in versions)}, "{all}")
    add("MuJoCo", report["mujoco"], "{version} works")
    add("processor", report["processor"], "{cores} cores, {instruction_set}")
    add(
        "cache", report["cache"], "{path}" if report["cache"]["writable"] else "{path} (cannot be written to)"
    )
    add_devices("CUDA GPU", report["cuda"], lambda _: "{name}, {memory_bytes:,} bytes, UUID {uuid}")
    add_devices("EGL device", report["egl"], _egl_template)
    for each in report["backends"]:
        problem = each["problem"] and f"does not work. {each['problem']}"
        add(f"{each['role']}={each['name']}", each | {"problem": problem}, "works, on {hardware}")
    for role, choice in report["auto"].items():
        add(f"{role}=auto", choice, "takes {name}. {reason}")
    return table
