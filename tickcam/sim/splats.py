"""Places the user's splat files in the world."""

import logging
import threading
import weakref
from dataclasses import dataclass
from pathlib import Path

import mujoco

from tickcam.calib import frames
from tickcam.scene.assets import Asset
from tickcam.scene.description import UPRIGHT, Splat
from tickcam.scene.world import PlacedSplat
from tickcam.sim.names import find

log = logging.getLogger("tickcam")

# Randomised episodes come back to the same few files, so some that are out of use stay decoded.
RECENT_BYTES_MAX = 512 << 20


@dataclass(frozen=True)
class SplatFile:
    asset: Asset
    up: str | None
    antialiased: bool


# Simulations in one process share each decoded file for as long as any of them holds it.
_files: weakref.WeakValueDictionary[object, SplatFile] = weakref.WeakValueDictionary()
_recent: list[SplatFile] = []
_lock = threading.Lock()


def _revision_of(path: Path) -> object:
    """Return a key that changes when the file, or any file of a SOG folder, is written."""
    try:
        folder = path if path.is_dir() else path.parent if path.suffix == ".json" else None
        stats = [file.stat() for file in (sorted(folder.iterdir()) if folder else [path])]
        return path.resolve(), *((stat.st_ino, stat.st_size, stat.st_mtime_ns) for stat in stats)
    except OSError:
        return object()  # The decoder will say what is wrong.


def read_splat_file(path: Path) -> SplatFile:
    from tickcam.scene.formats import load_splats  # Brings in OpenCV, which a scene of meshes can do without.

    with _lock:
        key = _revision_of(path)
        if (file := _files.get(key)) is None:
            cloud = load_splats(path)
            names = ("means", "quats_wxyz", "scales", "opacities", "sh")
            asset = Asset.of({name: getattr(cloud, name) for name in names})
            file = _files[key] = SplatFile(asset, cloud.up, cloud.antialiased)
            stated = f"states that {cloud.up} is up" if cloud.up else "states no up axis; the default is +z"
            log.info("Read %s Gaussians from %s, which %s.", f"{len(cloud.means):,}", path, stated)
            _recent.append(file)
            while sum(len(each.asset.content) for each in _recent) > RECENT_BYTES_MAX:
                del _recent[0]
        return file


def place(model: mujoco.MjModel, splat: Splat, file: SplatFile, number: int) -> PlacedSplat:
    R_parent_file = frames.rotation_from_quat(splat.quat_wxyz) @ UPRIGHT[splat.up or file.up or "+z"]
    return PlacedSplat(
        object=model.ngeom + number,
        entity=0 if splat.body is None else find(model, "body", splat.body, f"Splat {splat.path}"),
        asset=file.asset.digest,
        pos=splat.pos,
        quat_wxyz=frames.quat_from_rotation(R_parent_file),
        scale=splat.scale,
        tint=splat.tint or (1.0, 1.0, 1.0),
        antialiased=file.antialiased,
    )
