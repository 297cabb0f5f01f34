"""Prepares the deforming meshes of `View.overrides` for a back end, and caches them by their content.

One capture draws a mesh several times: for each camera and shadow map, and through different scenes of one
back end. With the cache it is prepared once, and not at all while it stays at rest.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar
from weakref import WeakKeyDictionary, WeakValueDictionary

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
        self, scene: object, environments: Sequence[Mapping[int, Arrays]], build: Callable[[Arrays], T]
    ) -> list[dict[int, T]]:
        """Return the meshes of each environment, by the index of their geoms.

        Args:
            scene: The scene that is about to draw them.
            environments: `Overrides.meshes` of all environments of the draw.
            build: Converts a mesh to the back end's form. It is called only for new content.
        """
        entries = [
            {index: self._entry(arrays, build) for index, arrays in own.items()} for own in environments
        ]
        self._latest_by_scene[scene] = [entry for own in entries for entry in own.values()]
        return [{index: entry.mesh for index, entry in own.items()} for own in entries]

    def _entry(self, arrays: Arrays, build: Callable[[Arrays], T]) -> _Entry[T]:
        content = pack(arrays)
        stride = (len(content) // _KEY_BYTES) | 1  # Odd, so that it samples every byte of a float.
        key = content[::stride]
        entry = self._entries.get(key)
        if entry is None or entry.content != content:
            entry = _Entry(content, build(arrays))
            self._entries[key] = entry
        return entry
