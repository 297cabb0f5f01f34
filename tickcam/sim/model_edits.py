"""Carries the user's edits from one compiled model to another that differs only in its obstacles."""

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


def _copy_struct(source: object, target: object) -> None:
    for name in _fields(type(source)):
        value = getattr(source, name)
        if isinstance(value, np.ndarray | int | float):
            setattr(target, name, value)
        else:
            _copy_struct(value, getattr(target, name))


def _fields(kind: type) -> dict[str, property]:
    return {name: field for name, field in vars(kind).items() if isinstance(field, property)}
