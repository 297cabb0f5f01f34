"""Compares one sample with its recorded messages."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
from PIL import Image
from scipy import ndimage

from tickcam.bridges.ros import cdr
from tickcam.calib.noise import LidarNoise
from tickcam.calib.specs import LidarSpec, SensorSpec
from tickcam.checks.plots import ReportPicture, encode_jpeg
from tickcam.extras import requires_extra
from tickcam.replay.rerender import RerenderedSample
from tickcam.runtime.samples import Scan
from tickcam.scene.arrays import Arrays

with requires_extra("ros", "Reading a recording"):
    from rosbags.serde import SerdeError

# Between unlike renderers, outlines and shadows' edges move by a pixel, and so does a grazing ray's hit.
RGB_LEVELS, DISTANCE_M, DISTANCE_SHARE, INTENSITY = 8, 1e-3, 1e-3, 0.02
OUTLIERS_MAX = 0.005  # The share of an output that may be beyond those.
_BY_DISTANCE = f"{DISTANCE_M * 1e3:g} mm + {DISTANCE_SHARE:.1%}"
TOLERANCE_LABELS = {"rgb": f"{RGB_LEVELS} levels"} | dict.fromkeys(("depth", "range", "points"), _BY_DISTANCE)
# A lidar's noise is dealt to its returns in turn, so one return more gives all the later ones other noise.
NOISE_DEVIATIONS, DROPOUT_FACTOR = 6, 3

_SCAN_FIELDS = ("points", "time_s", "ring", "intensity")
_POINT_FIELD_TYPES = {4: "<u2", 7: "<f4"}
_PICTURE_WIDTH = 420


@dataclass
class SampleComparison:
    is_exact: bool  # The renderer is the one that recorded it.
    problems: list[str] = field(default_factory=list)
    outliers: dict[str, float] = field(default_factory=dict)  # By output: the share beyond the tolerance.
    has_pixels: bool = False  # If not, its checksum was all that there was to compare.
    colours: tuple[np.ndarray, np.ndarray] | None = None  # Recorded and replayed, if they differ.


def compare_sample(each: RerenderedSample) -> SampleComparison:
    then, now = each.answer.ready, each.ready
    verdict = SampleComparison(is_exact=then.renderer == now.renderer)
    for output, topic in each.answer.topics.items():
        ours, theirs = _replayed_arrays(each, output), _decode_message(each.messages.get(output), output)
        verdict.has_pixels = True
        if theirs is None or (output != "points" and theirs[output].shape != np.shape(ours[output])):
            verdict.problems.append(f"its message on {topic} is missing, unreadable or of another size")
            continue
        if verdict.is_exact:
            problem = _first_byte_difference(theirs, ours)
        else:
            share = verdict.outliers[output] = _outlier_share(theirs, ours, output, each.spec)
            problem = (
                f"{share:.2%} of {output} is off by over {TOLERANCE_LABELS[output]}"
                if share > OUTLIERS_MAX
                else None
            )
        if problem:
            verdict.problems.append(problem)
            if output == "rgb":
                verdict.colours = theirs[output], ours[output]
    if verdict.is_exact and not verdict.problems:
        if then.checksum != now.checksum:
            verdict.problems.append("its checksum is not the recorded one")
        elif then.truth_checksum != now.truth_checksum:
            verdict.problems.append("the checksum of its truth is not the recorded one")
    return verdict


def difference_picture(title: str, recorded: np.ndarray, replayed: np.ndarray) -> ReportPicture:
    height, width = recorded.shape[:2]
    # Widened first, so that one pixel outlives the scaling.
    reach = 2 * (width // _PICTURE_WIDTH) + 1
    differs = (recorded != replayed).any(axis=2)
    marks = ndimage.maximum_filter(differs, reach) * np.uint8(255)
    size = (3 * _PICTURE_WIDTH, min(max(_PICTURE_WIDTH * height // width, 1), 2 * _PICTURE_WIDTH))
    row = np.hstack([recorded, replayed, np.dstack([marks] * 3)])
    jpeg = encode_jpeg(Image.fromarray(row).resize(size, Image.Resampling.BOX))
    return ReportPicture(title=title, caption="Recorded, replayed, and where they differ.", jpeg=jpeg)


def _replayed_arrays(each: RerenderedSample, output: str) -> Arrays:
    names = _SCAN_FIELDS if isinstance(each.sample, Scan) else (output,)
    return {name: getattr(each.sample, name) for name in names}


def _decode_message(payload: bytes | None, output: str) -> Arrays | None:
    if payload is None:
        return None
    try:
        kind = "points" if output == "points" else "image"
        message = cdr.typestore().deserialize_cdr(payload, cdr.TYPES[kind])
        return _cloud(message) if output == "points" else {output: _image(message)}
    except (SerdeError, ValueError, KeyError, AssertionError):
        return None


def _image(message: Any) -> np.ndarray:
    shape, data = (message.height, message.width), message.data
    return data.reshape(*shape, 3) if message.encoding == "rgb8" else data.view("<f4").reshape(shape)


def _cloud(message: Any) -> Arrays:
    """The layout is read from the message, since a later release may write another."""
    layout: Any = {
        "names": [each.name for each in message.fields],
        "formats": [_POINT_FIELD_TYPES[each.datatype] for each in message.fields],
        "offsets": [each.offset for each in message.fields],
        "itemsize": message.point_step,
    }
    rows = message.data.view(np.dtype(layout))
    points = np.column_stack([rows["x"], rows["y"], rows["z"]])
    return {"points": points, "time_s": rows["time"], "ring": rows["ring"], "intensity": rows["intensity"]}


def _first_byte_difference(theirs: Arrays, ours: Arrays) -> str | None:
    for name, recorded in theirs.items():
        if len(recorded) != len(ours[name]):
            return f"it has {len(ours[name]):,} points, not the recorded {len(recorded):,}"
        bits = f"u{recorded.itemsize}"  # A NaN equals itself so.
        differs = recorded.view(bits) != ours[name].view(bits)
        differs = differs.any(axis=-1) if name in ("rgb", "points") else differs
        if differs.any():
            first = np.unravel_index(differs.argmax(), differs.shape)
            unit, place = ("points", "index {}") if differs.ndim == 1 else ("pixels", "row {}, column {}")
            count = f"{differs.sum():,} of {differs.size:,} {unit}"
            return f"{name} differs in {count}, first at {place.format(*first)}"
    return None


def _outlier_share(theirs: Arrays, ours: Arrays, output: str, spec: SensorSpec) -> float:
    """Return the share of pixels or rays that are beyond the tolerance."""
    if isinstance(spec, LidarSpec):
        return _differing_ray_share(theirs, ours, spec.noise or LidarNoise(range_m=0, dropout=0))
    if output == "rgb":
        levels = np.abs(theirs[output].astype(np.int16) - ours[output])
        return float((levels.max(axis=2) > RGB_LEVELS).mean())
    return 1 - float(
        np.isclose(ours[output], theirs[output], DISTANCE_SHARE, DISTANCE_M, equal_nan=True).mean()
    )


def _differing_ray_share(theirs: Arrays, ours: Arrays, noise: LidarNoise) -> float:
    """Count those that return in only one of the scans, or from another place."""
    rays = [_ray_keys(each) for each in (theirs, ours)]
    _, a, b = np.intersect1d(rays[0], rays[1], return_indices=True)
    gaps_m = (
        np.linalg.norm(theirs["points"][a] - ours["points"][b], axis=1) - NOISE_DEVIATIONS * noise.range_m
    )
    alike = gaps_m <= DISTANCE_M + DISTANCE_SHARE * np.linalg.norm(theirs["points"][a], axis=1)
    alike &= np.abs(theirs["intensity"][a] - ours["intensity"][b]) <= INTENSITY
    total = len(rays[0]) + len(rays[1]) - len(a)
    lone = max(total - len(a) - DROPOUT_FACTOR * noise.dropout * total, 0)
    return float((~alike).sum() + lone) / max(total, 1)


def _ray_keys(scan: Arrays) -> np.ndarray:
    """Name each ray by its time, its ring and, among those that share both, its place."""
    names = scan["time_s"].view("u4").astype(np.uint64) << 32 | scan["ring"].astype(np.uint64) << 16
    order = np.argsort(names, kind="stable")
    places = np.arange(len(names)) - np.searchsorted(names[order], names[order])
    names[order] += places.astype(np.uint64)
    return names
