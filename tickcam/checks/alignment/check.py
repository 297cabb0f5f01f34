"""`checks.align`: reports the distance from each collision geom to the splat's surface."""

from collections.abc import Collection

import mujoco
from msgspec.structs import replace

from tickcam.authoring.align.solids import read_solids
from tickcam.calib import validation
from tickcam.checks.alignment.distances import BodySplats, measure_gaps
from tickcam.checks.alignment.faces import GeomFaces, measure_faces
from tickcam.checks.alignment.heat_maps import heat_map
from tickcam.checks.plots import ReportPicture
from tickcam.checks.report import NOT_CHECKED, Finding, Report, make_report
from tickcam.errors import InputError, SceneError, suggest
from tickcam.scene.assets import Assets
from tickcam.scene.description import Scene, SceneLike, Splat, as_scene
from tickcam.sim.model.collision_geoms import body_geom_mask, collision_mask
from tickcam.sim.model.loading import ModelLike, as_model
from tickcam.sim.model.package import ScenePackage
from tickcam.sim.visuals import splats
from tickcam.sim.visuals.package_visuals import package_splats

_PICTURES_MAX = 4
_NAMES_MAX = 30


def align(
    scene: SceneLike,
    *,
    model: ModelLike | None = None,
    up: str | None = None,
    tolerance_mm: float = 10.0,
    ignore: Collection[str] = (),
) -> Report:
    """Check that each face of each collision geom lies within a tolerance of the splat that shows it.

    Args:
        scene: A splat file, a scene package, a `Splat` or a `Scene`.
        model: The collision geometry, as an `MjModel` or a path. By default, the package's own.
        up: The up axis of a bare splat file.
        tolerance_mm: The distance that passes. No measured value depends on it.
        ignore: Geoms that the splat is not meant to show, such as an invisible fence, by their names in
            the report. Any other geom that it does not show fails.
    """
    ignored = {ignore} if isinstance(ignore, str) else set(ignore)
    if not (validation.is_number(tolerance_mm) and 0 < tolerance_mm <= 1000):
        raise InputError(f"The tolerance must be above 0 and at most 1000 mm, not {tolerance_mm!r}.")
    described, compiled = _inputs(scene, model, up)
    files = [splats.read_splat_file(splat) for splat in described]
    placed = [splats.place_splat(compiled, splat, files[n], n) for n, splat in enumerate(described)]
    assets = Assets({file.asset.digest: file.asset.content for file in files}.__getitem__)
    pictures: list[ReportPicture] = []
    findings = []
    notes = []
    measured: list[GeomFaces] = []
    for body in sorted({splat.entity for splat in placed}):
        name = compiled.body(body).name
        chosen = body_geom_mask(compiled, body) & collision_mask(compiled)
        solids = read_solids(compiled, chosen, body, hulls=True)
        if not solids:
            notes.append(f"Body {name!r} has a splat but no collision geoms.")
            continue
        body_splats = BodySplats([splat for splat in placed if splat.entity == body], assets)
        near_gaps = measure_gaps(body_splats, solids, upright=not body)
        geoms, gaps = measure_faces(body_splats, solids, near_gaps, upright=not body)
        measured += geoms
        checked = [each for each in geoms if each.geom not in ignored]
        seen = sum(bool(each.distances_mm) for each in checked)
        if seen and len(pictures) < _PICTURES_MAX:
            pictures.append(heat_map(f"The splat of {name}", body_splats, gaps, tolerance_mm))
        if checked:
            findings.append(
                Finding(subject=name, measure="geoms seen", ok=seen > 0, value=seen, limit="1 or more")
            )
        findings += [_geom_finding(each, tolerance_mm) for each in checked]
    names = [each.geom for each in measured]
    if unknown := [each for each in ignored if each not in names]:
        raise InputError(f"There is no collision geom {unknown[0]!r} to ignore. {suggest(unknown[0], names)}")
    if not findings:
        reason = "Every geom is ignored." if ignored else f"{notes[0]} Give a model that has some."
        raise InputError(f"There is nothing to check. {reason}")
    notes += _notes([each for each in measured if each.geom not in ignored], ignored)
    if any(finding.unit == "mm" and not finding.ok for finding in findings):
        notes.append(
            "`tickcam align` fits the splat to the model. What is left after that is the geoms' error."
        )
    return make_report("align", findings, notes=notes, pictures=pictures)


def _inputs(scene: SceneLike, model: ModelLike | None, up: str | None) -> tuple[list[Splat], mujoco.MjModel]:
    """Return the splats to check, one for each body that they are attached to, and the compiled model."""
    full_scene = as_scene(scene)
    described = list(full_scene.splats)
    if up is not None:
        if isinstance(scene, Scene) or not described or described[0].up:
            raise InputError("`up` is for a bare splat file; this scene states how its splats stand.")
        described = [replace(described[0], up=up)]
    package = None if full_scene.package is None else ScenePackage.load(full_scene.package)
    if not (described or (package and package.splats)):
        raise InputError("The scene has no splats to check. Give a splat file, or a package that has one.")
    compiled = _package_model(package) if model is None else as_model(model)
    described += package_splats(compiled, package) if package else ()
    return [link for splat in described for link in splats.expand_link_folder(compiled, splat)], compiled


def _package_model(package: ScenePackage | None) -> mujoco.MjModel:
    if package is None:
        raise InputError("A splat has no collision geometry of its own. Give a model, or a scene package.")
    spec = mujoco.MjSpec()
    package.add_to(spec)
    try:
        return spec.compile()
    except (ValueError, mujoco.FatalError) as error:
        raise SceneError(f"{package.path}: MuJoCo cannot compile its geometry: {error}") from None


def _geom_finding(faces: GeomFaces, tolerance_mm: float) -> Finding:
    if not faces.distances_mm:
        measure = NOT_CHECKED if faces.is_buried else "faces seen"
        return Finding(
            subject=faces.geom, measure=measure, ok=False, value=0, unit="faces", limit="1 or more"
        )
    worst = max(faces.distances_mm, key=faces.distances_mm.__getitem__)
    return Finding(
        subject=faces.geom,
        measure=f"median distance, worst face ({worst})",
        ok=faces.distances_mm[worst] <= tolerance_mm,
        value=round(faces.distances_mm[worst], 2),
        unit="mm",
        limit=f"{tolerance_mm:g} mm or less",
    )


def _notes(geoms: list[GeomFaces], ignored: set[str]) -> list[str]:
    lists = {
        "Unseen by the capture, so not judged": [
            f"{each.geom} ({', '.join(each.unseen)})" for each in geoms if each.distances_mm and each.unseen
        ],
        "The splat does not show these. Move them, or name them with --ignore": [
            each.geom for each in geoms if not (each.distances_mm or each.is_buried)
        ],
        "These lie inside other geoms. Move or remove them, or name them with --ignore": [
            each.geom for each in geoms if each.is_buried
        ],
        "Ignored": sorted(ignored),
    }
    notes = []
    for heading, names in lists.items():
        more = f"; and {len(names) - _NAMES_MAX} more" if len(names) > _NAMES_MAX else ""
        if names:
            notes.append(f"{heading}: {'; '.join(names[:_NAMES_MAX])}{more}.")
    return notes
