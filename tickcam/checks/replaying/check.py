"""The replay check."""

import math
import os

from tickcam.calib.fields import is_number
from tickcam.checks.report import NOT_CHECKED, Finding, Report, report_of
from tickcam.errors import InputError
from tickcam.pool.pool import Pool
from tickcam.sim.models import ModelLike, as_model


def replay(
    recording: str | os.PathLike[str],
    *,
    physics: bool = False,
    model: ModelLike | None = None,
    tolerance: float = 1e-6,
    workers: int | Pool = 1,
    mesh: str = "auto",
    splat: str = "auto",
) -> Report:
    """Render a recording again and compare: by bytes if the renderer is the same, else by tolerances.

    Args:
        physics: Also step the physics again from the recorded inputs, and compare the trajectories.
        model: The model to step, in place of the recorded one.
        tolerance: How far an entry of `qpos` or `qvel` may be from the recorded one.
        workers: As for `attach`; so are `mesh` and `splat`.
    """
    # These need an extra, which the other checks can do without.
    from tickcam.bridges.recording.reading import Recording
    from tickcam.bridges.recording.rerender import rendering, rerender
    from tickcam.checks.replaying.holes import find_holes
    from tickcam.checks.replaying.physics import restep
    from tickcam.checks.replaying.samples import Ledger

    if model is not None and not physics:
        raise InputError("A model is only for stepping the physics again; give --physics too.")
    if not (is_number(tolerance) and 0 <= tolerance < math.inf):
        raise InputError(f"tolerance must be a finite number of 0 or more, not {tolerance!r}.")
    model, ledger = None if model is None else as_model(model), Ledger()
    with Recording(recording) as file:
        # This is the quicker part, so a model that does not fit is refused early.
        stepped, physics_notes = restep(file, model, tolerance) if physics else ([], [])
        holes, hole_notes = find_holes(file)
        with rendering(workers, mesh, splat) as channel:
            for each in rerender(file, channel):
                ledger.add(each)
    findings, notes = ledger.findings() + stepped, ledger.notes() + physics_notes
    if not ledger.findings():
        notes.append("The recording holds no sample of a camera or a lidar.")
    if not findings:
        findings.append(Finding(subject="recording", measure=NOT_CHECKED, ok=False, value=math.nan))
    if not file.is_whole:
        notes.append("The recording was never closed, so it was read up to its last whole chunk.")
    return report_of("replay", findings + holes, notes=notes + hole_notes, pictures=ledger.pictures())
