"""Carries the user's edits from one compiled model to another that differs in obstacles or a package."""

from typing import Any

import mujoco
import numpy as np

# These lay a model out, and so move when a body is added. No user edits them.
_LAYOUT_PREFIXES = ("_", "name", "bvh_")
_LAYOUT_SUFFIX = "_bvhadr"


def copy_edits(source: mujoco.MjModel, target: mujoco.MjModel, bodies: int) -> None:
    """Copy all that belongs to the first `bodies` bodies or to none. Any further bodies are obstacles."""
    if source is target:
        return
    rows = {"body": bodies, "geom": int(source.body_geomnum[:bodies].sum())}
    for name, field in _fields(mujoco.MjModel).items():
        if name.startswith(_LAYOUT_PREFIXES) or name.endswith(_LAYOUT_SUFFIX):
            continue
        old, new = getattr(source, name), getattr(target, name)
        if isinstance(old, np.ndarray):
            if (count := rows.get(name.partition("_")[0])) is not None:
                new[:count] = old[:count]
            elif old.shape == new.shape:
                new[...] = old
        elif isinstance(old, int | float) and field.fset:
            setattr(target, name, old)
    for name in ("opt", "vis", "stat"):
        _copy_struct(getattr(source, name), getattr(target, name))
    # The bounding boxes of bodies come first, and `mj_setConst` may have refitted them.
    nodes = source.body_bvhnum[:bodies].sum()
    target.bvh_aabb[:nodes] = source.bvh_aabb[:nodes]


def copy_edits_across_packages(
    pristine: mujoco.MjModel, edited: mujoco.MjModel, target: mujoco.MjModel, own: mujoco.MjModel
) -> None:
    """Copy what differs between `pristine` and `edited` to a model that has another scene package.

    `own` is the user's model with no package. Edits to the old package's parts go with it.
    """
    for name in _fields(mujoco.MjModel):
        if name.startswith(_LAYOUT_PREFIXES) or not isinstance(before := getattr(pristine, name), np.ndarray):
            continue
        after, new = getattr(edited, name), getattr(target, name)
        if np.array_equal(before, after, equal_nan=True):
            continue
        rows, new_rows = (_own_rows(each, own, name) for each in (edited, target))
        # A keyframe's row is longer by the package's joints.
        columns = tuple(map(slice, getattr(own, name).shape[1:]))
        old: tuple[Any, ...] = (rows, *columns)
        kept: tuple[Any, ...] = (new_rows, *columns)
        new[kept] = np.where(after[old] != before[old], after[old], new[kept])
    for name in ("opt", "vis"):
        _copy_struct(getattr(edited, name), getattr(target, name))


def _own_rows(model: mujoco.MjModel, own: mujoco.MjModel, field: str) -> np.ndarray:
    """Return the rows of a field that are not a package's.

    A package's parts come last, but for those on the world body, which follow the model's own there.
    """
    rows, kind = np.arange(len(getattr(own, field))), field.partition("_")[0]
    if kind in ("geom", "site", "cam", "light"):
        on_world, own_on_world = (np.sum(getattr(each, f"{kind}_bodyid") == 0) for each in (model, own))
        rows[own_on_world:] += on_world - own_on_world
    return rows


def _copy_struct(source: object, target: object) -> None:
    for name in _fields(type(source)):
        value = getattr(source, name)
        if isinstance(value, np.ndarray | int | float):
            setattr(target, name, value)
        else:
            _copy_struct(value, getattr(target, name))


def _fields(kind: type) -> dict[str, property]:
    return {name: field for name, field in vars(kind).items() if isinstance(field, property)}
