"""Small pictures against the same view at 2560x1920, scaled down by area."""

from collections.abc import Iterator

import numpy as np

import tickcam
from benchmarks import workloads
from benchmarks.measure import Row

REFERENCE_WIDTH = 2560
LEAST_DB = {80: 28, 160: 28, 640: 33}  # By width.
BRIGHTNESS_ERROR_MAX = 0.03
AREA_ERROR_MAX = 0.05


def _error_row(work: str, errors: list[float], at_most: float) -> Row:
    worst = max(errors, key=abs)
    return Row(work, f"{worst:+.1%}", target=f"within {at_most:.0%}", met=abs(worst) <= at_most)


def rows_of(name: str, workload: workloads.Workload, least_db: dict[int, int]) -> Iterator[Row]:
    model, data = workloads.with_eye()
    workload.aim(data, 0)
    cameras = {
        str(width): workloads.eye_rig(width, width * 3 // 4).cameras["eye"]
        for width in (REFERENCE_WIDTH, *least_db)
    }
    with tickcam.attach(
        model, data, tickcam.Rig(cameras=cameras), scene=workload.scene, splat="cpu"
    ) as sensors:
        frames = sensors.capture()
    reference = frames[str(REFERENCE_WIDTH)]
    brightness_errors = []
    area_errors = []
    for width, at_least in least_db.items():
        frame = frames[str(width)]
        factor = REFERENCE_WIDTH // width
        scaled = reference.rgb.reshape(-1, factor, width, factor, 3).mean(axis=(1, 3))
        db = workloads.psnr(frame.rgb, scaled)
        work = f"Accuracy: {name} at {width}x{len(scaled)}"
        yield Row(work, f"{db:.1f} dB", target=f"{at_least} dB or more", met=db >= at_least)
        brightness_errors.append(float(frame.rgb.mean() / scaled.mean() - 1))
        area_errors.append(float(np.isfinite(frame.depth).mean() / np.isfinite(reference.depth).mean() - 1))
    yield _error_row("Its brightness, at the worst size", brightness_errors, BRIGHTNESS_ERROR_MAX)
    yield _error_row("The area that its depth covers, at the worst size", area_errors, AREA_ERROR_MAX)


def rows() -> Iterator[Row]:
    for name, workload in workloads.SPLATS.items():
        yield from rows_of(name, workload, LEAST_DB)
