"""The golden samples, which hold the declared versions to what they render.

After raising a version, store new ones with `python -m tests.support.golden`.
"""

import sys
from pathlib import Path

import numba
import numpy as np

from tests.support import manifests
from tickcam.render.registry import Backends

FOLDER = Path(__file__).parents[1] / "samples" / "golden"
MESH_BACKENDS = ("cpu", "pyrender")
# On another processor or driver, fused multiply-adds round differently. That moves a value by a step or
# less, and flips a few pixels on silhouettes. On the platform that stored them, no byte may differ.
STEPS = {"rgb": 1, "depth": 1e-4, "points": 1e-4, "intensity": 1e-3}
FLIPPED_SHARE_MAX = 0.002


def render(mesh):
    """Return every array of every sensor by name, with the `versions` and the `platform` that drew them."""
    backends = Backends(mesh, "cpu")
    samples = manifests.render(
        manifests.load(backends), manifests.frame([manifests.poses()], [manifests.cloth(0.1)])
    )
    arrays = {
        f"{sensor} {name}": array
        for sensor, (sample, truth) in samples.items()
        for name, array in (sample | truth).items()
    }
    identity = backends.identity
    versions = f"{identity.version} {identity.backends}"
    platform = f"{identity.hardware}, Numba {numba.__version__}, NumPy {np.__version__}"
    return arrays | {"versions": np.array(versions), "platform": np.array(platform)}


def stored(mesh):
    with np.load(FOLDER / f"{mesh}.npz") as file:
        return dict(file)


def differences(found, golden):
    """Return the names of the arrays that differ by more than the platform explains."""
    is_exact = found["platform"] == golden["platform"]
    names = sorted((found.keys() | golden.keys()) - {"versions", "platform"})
    return [name for name in names if not _agree(name, found.get(name), golden.get(name), is_exact)]


def _agree(name, found, golden, is_exact):
    if found is None or golden is None or (found.shape, found.dtype) != (golden.shape, golden.dtype):
        return False
    if is_exact:
        return found.tobytes() == golden.tobytes()
    step = STEPS.get(name.split()[1], 0)
    return np.mean(~np.isclose(found, golden, rtol=0, atol=step, equal_nan=True)) <= FLIPPED_SHARE_MAX


if __name__ == "__main__":
    for mesh in MESH_BACKENDS:
        new = render(mesh)
        old = stored(mesh) if (FOLDER / f"{mesh}.npz").exists() else new
        if old["versions"] == new["versions"] and (changed := differences(new, old)):
            sys.exit(f"With mesh={mesh}, {', '.join(changed)} changed. Raise a version first.")
        np.savez_compressed(FOLDER / f"{mesh}.npz", **new)
