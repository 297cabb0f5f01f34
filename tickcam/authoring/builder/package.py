"""Writes a built scene as a package. The folder appears atomically: complete, or not at all."""

import dataclasses
import os
import shutil
import uuid
import warnings
from pathlib import Path

import msgspec
import numpy as np

from tickcam.authoring.builder.layout import SURE_UP_LEAD, BuildStats, SceneLayout, compute_layout
from tickcam.authoring.builder.options import AXES, BuildOptions
from tickcam.authoring.builder.preview import draw_preview
from tickcam.authoring.builder.spawn import CLEARANCE_MIN_M
from tickcam.errors import InputError, SceneError, TickcamWarning
from tickcam.geometry import transforms
from tickcam.scene.description import Splat
from tickcam.scene.formats import load_splats
from tickcam.scene.formats.ply import write_ply
from tickcam.scene.gaussians import recentered
from tickcam.scene.package.meta import Spawn
from tickcam.scene.package.writer import write_package

SPLAT_NAME = "splat.ply"
COLLISION_NAME = "collision.xml"
PREVIEW_NAME = "preview.png"


def build_package(capture: Path, out: Path, options: BuildOptions) -> BuildStats:
    out = Path(os.path.realpath(os.path.expanduser(out)))
    staging = out.with_name(f".tickcam-build-{uuid.uuid4().hex}") if out.name else out
    try:
        if out.exists() and (not out.is_dir() or any(out.iterdir())):
            raise InputError(f"{out} already exists, and nothing is overwritten. Give --out a new folder.")
        if out == Path.cwd():
            raise InputError(f"{out} is the current folder, which cannot be replaced. Give --out a new one.")
        origin, cloud = recentered(load_splats(capture))
        staging.mkdir(parents=True)
        try:
            try:
                layout = compute_layout(cloud, options)
            except SceneError as error:
                raise SceneError(f"{capture}: {error}") from None
            _write(staging, layout, origin, capture.name)
            staging.rename(out)  # This fails if anything has been put there since.
        finally:
            shutil.rmtree(staging, ignore_errors=True)
    except OSError as error:
        raise InputError(
            f"Cannot write to {out}: {error.strerror or error}. Give --out another folder."
        ) from None
    for message in _build_warnings(layout):
        warnings.warn(message, TickcamWarning, stacklevel=2)
    return layout.stats


def _build_warnings(layout: SceneLayout) -> list[str]:
    stats = layout.stats
    messages = []
    if stats.up_lead is not None and stats.up_lead < SURE_UP_LEAD:
        other = max(AXES, key=lambda name: AXES[name] @ stats.runner_up_in_file)
        messages.append(
            f"Up is a guess. If the preview is not upright, build again with --up, such as --up={other}."
        )
    if stats.scale_from == "nothing":
        messages.append(
            "The file's units are kept, and may not be metres. Give --height, --length or --scale."
        )
    if stats.clearance_m < CLEARANCE_MIN_M * layout.unit:
        messages.append("The floor has little free room, so a robot at the spawn pose may touch something.")
    return messages


def _write(folder: Path, layout: SceneLayout, origin: np.ndarray, source: str) -> None:
    """`origin` is the point, in the capture file's coordinates, that the layout's means are relative to."""
    (placed,) = layout.capture.scaled(layout.unit).world().splats
    cloud = layout.capture.cloud
    scale = layout.stats.scale
    if origin.any():
        cloud = dataclasses.replace(cloud, means=cloud.means + origin)
    pos = placed.pos - scale * transforms.rotation_from_quat(placed.quat_wxyz) @ origin
    write_ply(folder / SPLAT_NAME, cloud)
    (folder / COLLISION_NAME).write_text(_collision_mjcf(layout.unit * layout.boxes), encoding="utf-8")
    draw_preview(layout).save(folder / PREVIEW_NAME)
    write_package(
        folder,
        splats=[Splat(SPLAT_NAME, up="+z", pos=pos, quat_wxyz=placed.quat_wxyz, scale=scale)],
        collision=COLLISION_NAME,
        spawn=Spawn(),
        preview=PREVIEW_NAME,
        source=source,
        stats={"build": msgspec.to_builtins(layout.stats)},
    )


def _collision_mjcf(boxes: np.ndarray) -> str:
    """Return the MJCF of the floor and the boxes. They are in group 3, which collides and is not drawn."""

    def attribute(vector: np.ndarray) -> str:
        return " ".join(f"{each:.6g}" for each in vector)

    geoms = ['<geom name="floor" type="plane" size="0 0 1" group="3"/>'] + [
        f'<geom name="box_{n}" type="box" pos="{attribute(pos)}" size="{attribute(size)}" group="3"/>'
        for n, (pos, size) in enumerate(zip(boxes.mean(axis=1), (boxes[:, 1] - boxes[:, 0]) / 2, strict=True))
    ]
    lines = ['<mujoco model="scene">', "  <worldbody>", *(f"    {geom}" for geom in geoms), "  </worldbody>"]
    return "\n".join([*lines, "</mujoco>", ""])
