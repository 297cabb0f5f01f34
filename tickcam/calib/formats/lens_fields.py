"""Reads a lens from the many aliases of its fields, and rejects distortion in a form that it does not know.

A lens may be spread over several mappings, such as `intrinsics`, its parent and a sibling `distortion`.
The functions here take those as `tables`, innermost first.
"""

import contextlib
import functools
import itertools
import re
from collections.abc import Collection, Iterator, Sequence
from typing import Any

from tickcam.calib.formats import common
from tickcam.calib.formats.common import Size
from tickcam.calib.formats.table import CalibTable, normalize_key
from tickcam.calib.intrinsics import Intrinsics
from tickcam.errors import InputError

# Each is in order of preference. `arr_0` and `arr_1` are what `numpy.savez` calls arrays that have no name.
_STRICT_MATRIX = ("camera_matrix", "K", "M", "mtx", "intrinsic_matrix")
_LOOSE_MATRIX = (  # These count only if the value looks like a camera matrix: it may be a pose.
    *("intrinsics_matrix", "camera_mtx", "cam_matrix", "cam_mtx", "cam_K"),
    *("camera_intrinsics", "intrinsics", "intrinsic", "matrix", "arr_0"),
)
MATRIX = (*_STRICT_MATRIX, *_LOOSE_MATRIX)
COEFFICIENTS = (
    *("distortion_coefficients", "D", "dist_coeffs", "dist_coeff", "dist_coefs", "dist_coef", "coeffs"),
    *("distortion_coeffs", "distortion_coeff", "dist_coefficients", "distortion_parameters", "disto"),
    *("distortion_params", "distortion_vector", "distortion_matrix", "distortion", "dist", "arr_1"),
)
FX = ("fx", "gamma1", "mu")
_PROJECTION = (FX, ("fy", "gamma2", "mv"), ("ppx", "cx", "u0"), ("ppy", "cy", "v0"))
_MODEL = ("distortion_model", "model_type", "distortion_type", "dist_model", "lens_model")
# These may name the device, and not its lens model.
_LOOSE_MODEL = ("model", "camera_model", "camera_type", "lens_type", "type")
_FISHEYE = ("fisheye_model", "fisheye", "is_fisheye", "use_fisheye", "b_fisheye")
_TUM_ORDER = ("d0", "d1", "d2", "d3", "d4")  # The TUM RGB-D data set's names for k1, k2, p1, p2 and k3.
_FISHEYE_ORDER = ("k1", "k2", "k3", "k4")
_CAMODOCAL_FISHEYE_ORDER = ("k2", "k3", "k4", "k5")
# Every key that can belong to one camera of a pair.
LENS_KEYS = (*MATRIX, *COEFFICIENTS, *sum(_PROJECTION, ()), *common.OPENCV_ORDER, "xi", *common.SIZE_KEYS)

# Mappings with these keys hold a part of their parent's lens.
_LENS_GROUPS = frozenset(
    map(
        normalize_key,
        (
            *("projection_parameters", "mirror_parameters", "parameters", "params", "lens", "image"),
            *MATRIX,
            *COEFFICIENTS,
            *common.SIZE_PAIR_KEYS,
        ),
    )
)
# RealSense's `rs2_distortion`, for files that hold its number and not its name.
_NUMBERED_MODELS = dict(
    zip(
        "012345",
        ("none", "modified_brown_conrady", "inverse_brown_conrady", "ftheta", "brown_conrady", "kb4"),
        strict=True,
    )
)
_LENS_WORDS = re.compile(
    "pinhole|fish|equi|kannala|kb4|theta|fov|ucm|omni|mei$|sphere|conrady|div|poly|radtan"
)

# Keys that may hold distortion, and keys that hold something else, such as a pose.
_DISTORTION_KEY = re.compile(
    r"disto|coef|radial|tangent|prism|kappa|poly|^(dist|lens|xi|alpha|omega|lambda|tau[xy]|kc|[kd]|[kpsd]\d)$"
)
_OTHER_KEY = re.compile(r"rot|quat|trans|pos|^[rt]vec|proj|extr|orient|err|roi|box|^([prtq]|[rtq]\d)$")
_COEFFICIENT_COUNTS = (4, 5, 8, 12, 14)


def is_lens_group(key: str) -> bool:
    return normalize_key(key) in _LENS_GROUPS


def has_projection(table: CalibTable) -> bool:
    return table.has(*FX, "ppx") or _matrix_key(table) is not None


def _matrix_key(table: CalibTable) -> str | None:
    for key in filter(table.has_array, MATRIX):
        if key in _STRICT_MATRIX:
            return key
        with contextlib.suppress(InputError):
            numbers = table.numbers(key, count=9)
            if numbers[8] == 1 and numbers[0] > 1:  # No rotation has an entry above 1.
                return key
    return None


def with_lens_groups(table: CalibTable) -> list[CalibTable]:
    """Return a table, and those within it that hold a part of its lens."""
    return [
        table,
        *(child for key, child in table.children() if is_lens_group(key) and not child.has("data")),
    ]


def _table_with(tables: Sequence[CalibTable], *keys: str) -> CalibTable:
    """Return the first table with one of the keys. Otherwise the first table, whose getters will raise."""
    return next((table for table in tables if table.has(*keys)), tables[0])


def read_lens(
    tables: Sequence[CalibTable], size: Size | None, shared: Sequence[CalibTable] = (), model: str = ""
) -> Intrinsics:
    """Return the lens that `tables` describe.

    Args:
        size: The image size, if the tables state none.
        shared: Tables that several cameras have in common. They give only the size and the model.
        model: The name of the lens model, if the format states it somewhere else.
    """
    all_tables = [*tables, *shared]
    sized = next((table for table in all_tables if common.has_image_size(table)), tables[0])
    size = common.image_size(sized, size)
    if matrix_key := _matrix_key(tables[0]):
        projection = common.read_camera_matrix(tables[0], (matrix_key,), size[1])
    else:
        projection = tuple(_table_with(tables, *keys).number(*keys) for keys in _PROJECTION)
        common.check_skew(_table_with(tables, "skew").number("skew", default=0.0), projection[1], size[1])
    common.check_size_order(sized, size, projection[2:])
    name = model or _model_name(all_tables, has_matrix=matrix_key is not None)
    xi = (
        float(_table_with(tables, "xi").numbers("xi", count=1)[0])
        if _table_with(tables, "xi").has("xi")
        else None
    )
    if normalize_key(name) in ("mei", "omni", "omnidir") or (xi and not name):
        coefficients = _read_coefficients(tables, shared, "radtan")[1]
        if xi is None or any(coefficients[4:]):
            raise InputError("the mei model takes xi, k1, k2, p1 and p2.")
        return common.make_intrinsics(size, projection, "mei", (xi, *(*coefficients, 0, 0, 0, 0)[:4]))
    if xi:
        raise common.unsupported_model(f"{name} with xi", "mei (omnidir)")
    name, coefficients = _read_coefficients(tables, shared, name)
    lens = common.make_intrinsics(size, projection, *common.convert_distortion(name, coefficients))
    common.check_tangential_order(name, lens)
    return lens


def _model_name(tables: Sequence[CalibTable], *, has_matrix: bool) -> str:
    """Return the file's name for the lens model, or an empty string."""
    if name := _table_with(tables, *_MODEL).text(*_MODEL, default=""):
        return _NUMBERED_MODELS.get(name, name)
    if _table_with(tables, *_FISHEYE).flag(*_FISHEYE):
        return "equidistant"
    names = (table.text(key) for table in tables for key in _LOOSE_MODEL if table.has_scalar(key))
    # Any other name is more specific than `pinhole`.
    lens_names = sorted(filter(_is_lens_name, names), key=lambda each: normalize_key(each) == "pinhole")
    if lens_names:
        return lens_names[0]
    if _table_with(tables, "fisheye_model").has("fisheye_model"):
        return "plumb_bob"
    # In a file with a camera matrix, `model` may name the device. In RealSense's, it names the lens model.
    name = "" if has_matrix else _table_with(tables, "model").text("model", default="")
    return _NUMBERED_MODELS.get(name, name)


def _is_lens_name(name: str) -> bool:
    return bool(_LENS_WORDS.search(normalize_key(name)))


def _read_coefficients(
    tables: Sequence[CalibTable], shared: Sequence[CalibTable], name: str
) -> tuple[str, Sequence[float]]:
    """Return the name of the distortion model, and its coefficients in OpenCV's order."""
    # Many tools call any perspective lens "pinhole", with or without distortion.
    is_perspective = normalize_key(name) in ("pinhole", "pinholefull", "perspective", "rectified")
    model = "plumb_bob" if is_perspective or not name else name
    is_fisheye = common.lens_model_name(model) == "equidistant"
    for table, key in itertools.product(tables, COEFFICIENTS):
        if not table.has_array(key):
            continue
        coefficients = table.numbers(key)
        if not coefficients.any():  # The real coefficients may be under another key.
            check_no_unread_distortion(tables[0], ("xi",), check_lists=False)
        # Fisheyes are also labelled `camera_model: pinhole`, so that name does not decide the model.
        elif model != name and len(coefficients) == 4:
            raise _ambiguous_model_error("four distortion coefficients")
        return model, coefficients.tolist()

    def has(*keys: str) -> bool:
        return _table_with(tables, *keys).has(*keys)

    keys: tuple[str, ...] = _TUM_ORDER if has("d0") else common.OPENCV_ORDER
    if is_fisheye:
        keys = _CAMODOCAL_FISHEYE_ORDER if has("mu") else _FISHEYE_ORDER
    elif model != name and has("k4") and not has("p1", "p2", "k5", "k6"):
        raise _ambiguous_model_error("k1 to k4 alone")
    for table in tables:
        check_no_unread_distortion(table, (*keys, "xi"), check_lists=not has(*keys))
    if has(*keys):
        return model, [_table_with(tables, key).number(key, default=0.0) for key in keys]
    for table in shared:
        _check_shared_table(table)
    expects_coefficients = model == name and common.lens_model_name(model) != "pinhole"
    if expects_coefficients or any(table.has_blank(*COEFFICIENTS) for table in tables):
        raise InputError(f"{tables[0].key_path or 'it'} has no distortion_coefficients; add them, or zeros.")
    return model, ()


def _ambiguous_model_error(what: str) -> InputError:
    return InputError(
        f"it has {what} and names no distortion model, so they may be a fisheye's. Add "
        "`distortion_model: equidistant` if cv2.fisheye made them, else `distortion_model: plumb_bob`."
    )


def check_no_unread_distortion(
    table: CalibTable, read: Collection[str] = (), *, check_lists: bool = True
) -> None:
    """Raise if any entry, other than the keys that were `read`, looks like distortion.

    That means a number other than 0 under a key such as `radial` or `k7`. With `check_lists`, it also means
    a list under any unknown key that has the length of a distortion vector and is not all integers.
    """
    known = {normalize_key(key) for key in (*read, *_MODEL, *_LOOSE_MODEL)}
    for key, value in _walk_entries(table.content, set()):
        if normalize_key(key) not in known and _looks_like_distortion(
            normalize_key(key), value, known, check_lists
        ):
            raise InputError(
                f"{key!r} looks like distortion, in a form that tickcam does not know. Give "
                "distortion_model and distortion_coefficients as ROS does, or remove it if it is none."
            )


@functools.lru_cache(maxsize=16)
def _check_shared_table(table: CalibTable) -> None:
    """Check a table once, however many cameras share it."""
    check_no_unread_distortion(table)


def _looks_like_distortion(key: str, value: Any, known: set[str], check_lists: bool) -> bool:
    # As single numbers, r1 and t1 are radial and tangential terms. As matrices, they are a pose.
    if re.fullmatch(r"[rt]\d", key) and not isinstance(value, dict | list):
        return any(_numbers_in(value, set()))
    if _OTHER_KEY.search(key):
        return False
    if not _DISTORTION_KEY.search(key):
        numbers = _short_list(value) if check_lists else []
        return len(numbers) in _COEFFICIENT_COUNTS and not all(each.is_integer() for each in numbers)
    if key in ("k", "lens") and len(_short_list(value)) not in (1, 2, 3, *_COEFFICIENT_COUNTS):
        return False  # The camera matrix, a group of fields or a product's name.
    if isinstance(value, dict) and "data" not in value:
        value = [each for name, each in value.items() if normalize_key(name) not in known]
    return any(_numbers_in(value, set()))


def _walk_entries(content: dict[Any, Any], seen: set[int]) -> Iterator[tuple[str, Any]]:
    """Yield the entries of a mapping and of the mappings in it, once each even if aliases repeat them."""
    seen.add(id(content))
    for key, value in content.items():
        yield str(key), value
        if isinstance(value, dict) and id(value) not in seen and "data" not in value:
            yield from _walk_entries(value, seen)


def _numbers_in(value: Any, seen: set[int]) -> Iterator[float]:
    if not isinstance(value, dict | list):
        yield from map(float, re.findall(r"\d+\.?\d*(?:e[-+]?\d+)?", str(value).lower()))
    elif id(value) not in seen:
        seen.add(id(value))
        parts = value if isinstance(value, list) else [value["data"]] if "data" in value else value.values()
        for part in parts:
            yield from _numbers_in(part, seen)


def _short_list(value: Any) -> list[float]:
    """Return the numbers of a small list or matrix, or an empty list for anything else."""
    try:
        return CalibTable({"value": value}).numbers("value").tolist()
    except InputError:
        return []
