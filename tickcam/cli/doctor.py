"""`tickcam doctor`: whether MuJoCo loads, which back ends and devices work, and why the others do not."""

import dataclasses
import json
import os
import platform
from importlib import metadata
from typing import Annotated, Any

import typer
from rich.table import Column, Table
from typer import Option

from tickcam.cli import options
from tickcam.cli.console import EXIT_FAILED, messages, results
from tickcam.diagnostics import conflicts
from tickcam.errors import printable
from tickcam.machine import cache_dir
from tickcam.version import __version__

SCHEMA_VERSION = 1

_PACKAGES = (
    *("numpy", "numba", "eclipse-zenoh", "av", "pillow"),
    *("pyrender-maintained", "PyOpenGL", "torch", "gsplat", "triton", "ray"),
)


def doctor(
    as_json: options.JsonOption = False,
    timeout: Annotated[
        int, Option(metavar="SECONDS", min=1, max=86400, help="For each probe. A first use compiles.")
    ] = 900,
) -> None:
    """Report whether MuJoCo loads, which back ends and devices work here, and why the others do not."""
    report = _examine(timeout)
    if as_json:
        typer.echo(json.dumps(report, indent=2))
    else:
        results.print(_table(report))
        _show_repairs(report)
    working = {(each["role"], each["name"]) for each in report["backends"] if each["problem"] is None}
    can_render = all((role, choice.get("name")) in working for role, choice in report["auto"].items())
    if report["mujoco"]["problem"] or not can_render:
        raise typer.Exit(EXIT_FAILED)


def _examine(timeout_s: float) -> dict[str, Any]:
    from tickcam.diagnostics.probes import probe
    from tickcam.render.registry import ROLES, backend_names

    def ask(*question: str) -> dict[str, Any]:
        with messages.status(printable(f"Probing: {' '.join(question)}")):
            return probe(*question, timeout_s=timeout_s)

    found = [conflicts.find_conflict(module) for module in conflicts.PROVIDERS]
    folder = cache_dir()
    nearest = next(each for each in (folder, *folder.parents) if os.path.exists(each))
    return {
        "schema_version": SCHEMA_VERSION,
        "system": platform.platform(),
        "versions": {"tickcam": __version__, "python": platform.python_version()} | _versions(),
        "mujoco": ask("mujoco"),
        "conflicts": [dataclasses.asdict(each) for each in found if each],
        "processor": ask("processor"),
        "cache": {"path": str(folder), "writable": nearest.is_dir() and os.access(nearest, os.W_OK)},
        "cuda": ask("cuda"),
        "egl": ask("egl"),
        "backends": [
            {"role": role, "name": name} | ask("backend", role, name)
            for role in ROLES
            for name in backend_names(role)
        ],
        "auto": {role: ask("auto", role) for role in ROLES},
    }


def _versions() -> dict[str, str | None]:
    versions: dict[str, str | None] = {
        each.name: each.version for module in conflicts.PROVIDERS for each in conflicts.installed(module)
    }
    for package in _PACKAGES:
        try:
            versions[package] = metadata.version(package)
        except metadata.PackageNotFoundError:
            versions[package] = None
    return versions


def _show_repairs(report: dict[str, Any]) -> None:
    """The table would fold these lines, and a command must be whole to be pasted."""
    for conflict in report["conflicts"]:
        results.print()
        results.print(printable(f"{conflict['problem']} To repair {conflict['module']}:"), style="yellow")
        for command in conflict["repair"]:
            results.print(printable(f"  {command}"), soft_wrap=True)


def _table(report: dict[str, Any]) -> Table:
    table = Table(Column(style="bold"), Column(overflow="fold"), box=None, show_header=False)

    def add(subject: str, answer: dict[str, Any], template: str) -> None:
        problem = answer.get("problem")
        line = problem or template.format_map(answer)
        table.add_row(printable(subject), printable(line), style="yellow" if problem else None)

    def add_devices(subject: str, answer: dict[str, Any], describe: Any) -> None:
        for number, device in enumerate(answer.get("devices", ())):
            add(f"{subject} {number}", device, describe(device))
        if not answer.get("devices"):
            add(subject, answer, "none")

    versions = report["versions"]
    add("system", report, "{system}")
    add("versions", {"all": ", ".join(f"{name} {versions[name] or 'missing'}" for name in versions)}, "{all}")
    add("MuJoCo", report["mujoco"], "{version} works")
    add("processor", report["processor"], "{cores} cores, {instruction_set}")
    add(
        "cache", report["cache"], "{path}" if report["cache"]["writable"] else "{path} (cannot be written to)"
    )
    add_devices("CUDA GPU", report["cuda"], lambda _: "{name}, {memory_bytes:,} bytes, UUID {uuid}")
    add_devices(
        "EGL device",
        report["egl"],
        lambda each: "{name}" + ", software" * each["is_software"] + ", UUID {uuid}" * bool(each["uuid"]),
    )
    for each in report["backends"]:
        problem = each["problem"] and f"does not work. {each['problem']}"
        add(f"{each['role']}={each['name']}", each | {"problem": problem}, "works, on {hardware}")
    for role, choice in report["auto"].items():
        add(f"{role}=auto", choice, "takes {name}. {reason}")
    return table
