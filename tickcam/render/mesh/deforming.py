"""Prepares the deforming meshes of `View.overrides` for a back end, and caches them by their content.

One capture draws a mesh several times: for each camera and shadow map, and through different scenes of one
back end. With the cache it is prepared once, and not at all while it stays at rest.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar
from weakref import WeakKeyDictionary, WeakValueDictionary

from tickcam.render.backend import Overrides, View
from tickcam.scene.arrays import Arrays, pack

T = TypeVar("T")

# Hashing a whole mesh is slow beside comparing it, so a key is only about this many of its bytes.
_KEY_BYTES = 4096


@dataclass(frozen=True)
class _Entry(Generic[T]):
    content: bytes
    mesh: T


class DeformingMeshCache(Generic[T]):
    """Shared by a back end's scenes. It holds only the meshes that each scene prepared last."""

    def __init__(self) -> None:
        self._entries = WeakValueDictionary[bytes, _Entry[T]]()
        self._latest_by_scene = WeakKeyDictionary[object, list[_Entry[T]]]()

    def prepare(
        self, scene: object, views: Sequence[View], build: Callable[[int, Arrays], T]
    ) -> dict[Overrides, dict[int, T]]:
        """Return the meshes of each environment that has overrides, by the index of their geoms.

        Args:
            scene: The scene that is about to draw the views.
            views: All views of the draw.
            build: Converts a geom's mesh to the back end's form. It is called only for new content.
        """
        meshes = {}
        used: list[_Entry[T]] = []
        for overrides in dict.fromkeys(view.overrides for view in views if view.overrides):
            entries = {index: self._entry(index, arrays, build) for index, arrays in overrides.meshes.items()}
            meshes[overrides] = {index: entry.mesh for index, entry in entries.items()}
            used.extend(entries.values())
        self._latest_by_scene[scene] = used
        return meshes

    def _entry(self, index: int, arrays: Arrays, build: Callable[[int, Arrays], T]) -> _Entry[T]:
        content = pack(arrays)
        stride = (len(content) // _KEY_BYTES) | 1  # Odd, so that it samples every byte of a float.
        key = content[::stride]
        entry = self._entries.get(key)
        if entry is None or entry.content != content:
            entry = _Entry(content, build(index, arrays))
            self._entries[key] = entry
        return entry
