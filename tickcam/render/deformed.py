"""Makes a frame's flexes and skins into ordinary meshes, so that no back end need know that they deform."""

from msgspec.structs import replace

from tickcam.errors import ProtocolError
from tickcam.scene.assets import Assets, OverlayAssets
from tickcam.scene.world import Geom
from tickcam.sync.messages import WorldManifest, WorldStateFrame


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
    return replace(manifest, geoms=(*manifest.geoms, *geoms), deformables=()), OverlayAssets(assets, meshes)
