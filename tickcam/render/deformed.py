"""Makes a frame's flexes and skins into ordinary meshes, so that no back end need know that they deform."""

from collections.abc import Callable, Hashable, Sequence
from typing import TypeVar

from msgspec.structs import replace

from tickcam.errors import ProtocolError
from tickcam.scene.arrays import Arrays
from tickcam.scene.assets import Assets
from tickcam.scene.world import Geom
from tickcam.sync.messages import WorldManifest, WorldStateFrame

T = TypeVar("T")


class _Passing(Assets):
    """A frame's own meshes, laid over the lasting assets. What is made of them goes when the frame does."""

    def __init__(self, lasting: Assets, meshes: dict[str, bytes]) -> None:
        super().__init__(meshes.__getitem__)
        self._lasting, self._names = lasting, meshes.keys()

    def stored_arrays(self, digest: str) -> Arrays:
        return super().stored_arrays(digest) if digest in self._names else self._lasting.stored_arrays(digest)

    def derived(self, label: Hashable, digests: Sequence[str], make: Callable[[], T]) -> T:
        if self._names.isdisjoint(digests):
            return self._lasting.derived(label, digests, make)
        return super().derived(label, digests, make)


def frozen_at(
    frame: WorldStateFrame, manifest: WorldManifest, assets: Assets
) -> tuple[WorldManifest, Assets]:
    """Return the manifest of a rigid world that looks as this frame's does, and its assets."""
    if len(frame.surfaces) != len(manifest.deformables):
        raise ProtocolError(
            f"The frame shapes {len(frame.surfaces)} of {len(manifest.deformables)} deformables."
        )
    meshes = {f"surface {n}": surface for n, surface in enumerate(frame.surfaces)}
    geoms = [
        Geom(
            object=each.object,
            entity=0,
            shape="mesh",
            size=(1.0, 1.0, 1.0),
            material=each.material,
            mesh=name,
        )
        for name, each in zip(meshes, manifest.deformables, strict=True)
    ]
    return replace(manifest, geoms=(*manifest.geoms, *geoms), deformables=()), _Passing(assets, meshes)
