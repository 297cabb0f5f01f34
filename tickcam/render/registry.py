"""Finds back ends by name: ours, and those that other packages register by entry point."""

import pkgutil
from importlib.metadata import entry_points
from typing import Any, Literal

from tickcam.errors import InputError, suggest

Role = Literal["mesh", "splat"]

_BUILT_IN = {
    "mesh": {"cpu": "tickcam.render.mesh.cpu:CpuMeshes"},
    "splat": {"cpu": "tickcam.render.splat.cpu:CpuSplats"},
}


def open_backend(role: Role, name: str) -> tuple[str, Any]:
    """Return the name of the back end chosen, and the back end."""
    name = "cpu" if name == "auto" else name
    if name in _BUILT_IN[role]:
        return name, pkgutil.resolve_name(_BUILT_IN[role][name])()
    registered = entry_points(group=f"tickcam.{role}")
    if name not in registered.names:
        known = ["auto", *_BUILT_IN[role], *sorted(registered.names)]
        raise InputError(f"There is no {role} back end named {name!r}. {suggest(name, known)}")
    return name, registered[name].load()()
