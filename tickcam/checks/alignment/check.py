"""The alignment check: the distance from a splat's surface to each collision geom."""

from collections.abc import Sequence

import mujoco
import numpy as np
from msgspec.structs import replace

from tickcam.authoring.align.solids import Solid, colliding, geoms_of, read_solids
from tickcam.calib import fields
from tickcam.checks.alignment.gauge import Cloud, Survey, survey
from tickcam.checks.alignment.heat_maps import heat_map
from tickcam.checks.plots import Picture
from tickcam.checks.report import Finding, Report, report_of
from tickcam.errors import InputError, SceneError
from tickcam.scene.assets import Assets
from tickcam.scene.description import Scene, SceneLike, Splat, as_scene
from tickcam.sim import splats
from tickcam.sim.models import ModelLike, as_model
from tickcam.sim.package import ScenePackage
from tickcam.sim.package_visuals import splats_of

_REACH_M, _REACH_TOLERANCES = 0.1, 4  # What stands farther out of a geom than both is taken for clutter.
_SEEN_SHARE_MIN, _SEEN_SAMPLES_MIN = 0.2, 5  # Less of a face is the rim of its neighbour.
_PICTURES_MAX = 4
_NAMES_MAX = 30
_FACES = ("+x", "+y", "+z", "-x", "-y", "-z")


def align(
    scene: SceneLike, *, model: ModelLike | None = None, up: str | None = None, tolerance_mm: float = 10.0
) -> Report:
    """Check that each face of each collision geom lies within a tolerance of the splat that shows it."""
    if not (fields.is_number(tolerance_mm) and 0 < tolerance_mm <= 1000):
        raise InputError(f"The tolerance must be above 0 and at most 1000 mm, not {tolerance_mm!r}.")
    described, compiled = _inputs(scene, model, up)
    files = [splats.read_splat_file(splat) for splat in described]
    placed = [splats.place(compiled, splat, files[n], n) for n, splat in enumerate(described)]
    assets = Assets({file.asset.digest: file.asset.content for file in files}.__getitem__)
    reach_m = max(_REACH_M, _REACH_TOLERANCES * tolerance_mm / 1000)
    pictures: list[Picture] = []
    findings, unseen, notes = [], [], []
    for body in sorted({splat.entity for splat in placed}):
        name = compiled.body(body).name
        solids = read_solids(compiled, geoms_of(compiled, body) & colliding(compiled), body, hulls=True)
        if not solids:
            notes.append(f"Body {name!r} has a splat but no collision geoms.")
            continue
        cloud = Cloud([splat for splat in placed if splat.entity == body], assets)
        found = survey(cloud, solids, reach_m, upright=not body)
        judged, missed = _judge(solids, found, tolerance_mm)
        if judged and len(pictures) < _PICTURES_MAX:
            pictures.append(heat_map(f"The splat of {name}", cloud, found, tolerance_mm))
        seen = Finding(
            subject=name, measure="geoms seen", ok=bool(judged), value=len(judged), limit="1 or more"
        )
        findings += [seen, *judged]
        unseen += missed
    if not findings:
        raise InputError(f"There is nothing to check. {notes[0]} Give a model that has some.")
    if unseen:
        more = f"; and {len(unseen) - _NAMES_MAX} more" if len(unseen) > _NAMES_MAX else ""
        notes.append(f"Unseen by the capture, so not judged: {'; '.join(unseen[:_NAMES_MAX])}{more}.")
    if not all(finding.ok for finding in findings):
        notes.append(
            "`tickcam align` fits the splat to the model. What is left after that is the geoms' error."
        )
    return report_of("align", findings, notes=notes, pictures=pictures)


def _inputs(scene: SceneLike, model: ModelLike | None, up: str | None) -> tuple[list[Splat], mujoco.MjModel]:
    whole = as_scene(scene)
    described = list(whole.splats)
    if up is not None:
        if isinstance(scene, Scene) or not described or described[0].up:
            raise InputError("`up` is for a bare splat file; this scene states how its splats stand.")
        described = [replace(described[0], up=up)]
    package = None if whole.package is None else ScenePackage.load(whole.package)
    if not (described or (package and package.splats)):
        raise InputError("The scene has no splats to check. Give a splat file, or a package that has one.")
    compiled = _own_model(package) if model is None else as_model(model)
    described += splats_of(compiled, package) if package else ()
    return [link for splat in described for link in splats.by_link(compiled, splat)], compiled


def _own_model(package: ScenePackage | None) -> mujoco.MjModel:
    if package is None:
        raise InputError("A splat has no collision geometry of its own. Give a model, or a scene package.")
    spec = mujoco.MjSpec()
    package.add_to(spec)
    try:
        return spec.compile()
    except (ValueError, mujoco.FatalError) as error:
        raise SceneError(f"{package.path}: MuJoCo cannot compile its geometry: {error}") from None


def _judge(solids: Sequence[Solid], found: Survey, tolerance_mm: float) -> tuple[list[Finding], list[str]]:
    """Return a finding for each geom's worst face, and the names of what was not seen.

    A face counts by its median distance, so that things which stand on a table do not fail it.
    """
    findings, unseen = [], []
    for owner, solid in enumerate(solids):
        own = found.samples.owners == owner
        normals, gaps_mm = found.samples.normals[own] @ solid.R, 1000 * found.gaps_m[own]
        sides, faces, hidden = np.hstack([normals, -normals]).argmax(1), {}, []
        for side in np.unique(sides):
            face = gaps_mm[sides == side]
            seen = face[np.isfinite(face)]
            if len(seen) >= max(_SEEN_SAMPLES_MIN, _SEEN_SHARE_MIN * len(face)):
                faces[_FACES[side]] = float(np.median(abs(seen)))
            else:
                hidden.append(_FACES[side])
        if hidden or not faces:
            unseen.append(f"{solid.name} ({', '.join(hidden) if faces else 'all'})")
        if faces:
            worst = max(faces, key=faces.__getitem__)
            findings.append(
                Finding(
                    subject=solid.name,
                    measure=f"median distance, worst face ({worst})",
                    ok=faces[worst] <= tolerance_mm,
                    value=round(faces[worst], 2),
                    unit="mm",
                    limit=f"{tolerance_mm:g} mm or less",
                )
            )
    return findings, unseen
