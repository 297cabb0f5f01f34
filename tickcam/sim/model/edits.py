"""Copies the user's edits of a compiled model to one that differs in obstacles or scene package."""

from collections.abc import Iterable
from typing import Any

import mujoco
import numpy as np

# Fields that hold a model's memory layout, and so change when a body is added. No user edits them.
_LAYOUT_PREFIXES = ("_", "name", "bvh_")
_LAYOUT_SUFFIX = "_bvhadr"


def copy_edits(source: mujoco.MjModel, target: mujoco.MjModel, bodies: int) -> None:
    """Copy all that belongs to the first `bodies` bodies or to none. Any further bodies are obstacles."""
    if source is target:
        return
    shared_rows = {"body": bodies, "geom": int(source.body_geomnum[:bodies].sum())}
    for name, old in _editable_fields(source, np.ndarray).items():
        new = getattr(target, name)
        count = shared_rows.get(_kind_of(name))
        if count is not None:
            new[:count] = old[:count]
        elif old.shape == new.shape:
            new[...] = old
    for name, value in _editable_fields(source, int | float).items():
        if getattr(mujoco.MjModel, name).fset:
            setattr(target, name, value)
    _copy_members(source, target, ("opt", "vis", "stat"))
    # The bounding boxes of bodies come first, and `mj_setConst` may have refitted them.
    nodes = source.body_bvhnum[:bodies].sum()
    target.bvh_aabb[:nodes] = source.bvh_aabb[:nodes]


def copy_edits_across_packages(
    pristine: mujoco.MjModel, edited: mujoco.MjModel, target: mujoco.MjModel, own: mujoco.MjModel
) -> None:
    """Copy what differs between `pristine` and `edited` to a model that has another scene package.

    `own` is the user's model with no package. Edits to the old package's parts are dropped.
    """
    for name, before in _editable_fields(pristine, np.ndarray).items():
        after = getattr(edited, name)
        if np.array_equal(before, after, equal_nan=True):
            continue
        new = getattr(target, name)
        in_old = _own_index(edited, own, name)
        in_new = _own_index(target, own, name)
        new[in_new] = np.where(after[in_old] != before[in_old], after[in_old], new[in_new])
    _copy_members(edited, target, ("opt", "vis"))


def _own_index(model: mujoco.MjModel, own: mujoco.MjModel, field: str) -> tuple[Any, ...]:
    """Return an index for the elements of a field that are not a package's.

    A package's parts come last, but for those on the world body, which follow the model's own there. A
    keyframe's row ends in the package's joints.
    """
    count, *widths = getattr(own, field).shape
    rows = np.arange(count)
    kind = _kind_of(field)
    if kind in ("geom", "site", "cam", "light"):
        on_world, own_on_world = (np.sum(getattr(each, f"{kind}_bodyid") == 0) for each in (model, own))
        rows[own_on_world:] += on_world - own_on_world
    return rows, *map(slice, widths)


def _kind_of(field: str) -> str:
    """Return "geom" for "geom_size"."""
    return field.partition("_")[0]


def _editable_fields(model: mujoco.MjModel, value_type: Any) -> dict[str, Any]:
    """Return the model's values of this type by name, but for those that hold its layout."""
    names = [
        name
        for name in _property_names(mujoco.MjModel)
        if not (name.startswith(_LAYOUT_PREFIXES) or name.endswith(_LAYOUT_SUFFIX))
    ]
    values = {name: getattr(model, name) for name in names}
    return {name: value for name, value in values.items() if isinstance(value, value_type)}


def _copy_members(source: object, target: object, names: Iterable[str]) -> None:
    """Copy these members of a MuJoCo struct, and recursively all of those that are structs themselves."""
    for name in names:
        value = getattr(source, name)
        if isinstance(value, np.ndarray | int | float):
            setattr(target, name, value)
        else:
            _copy_members(value, getattr(target, name), _property_names(type(value)))


def _property_names(struct: type) -> list[str]:
    return [name for name, member in vars(struct).items() if isinstance(member, property)]
