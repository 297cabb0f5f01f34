"""Splat files of one flat, opaque card."""

import numpy as np

from tests.support.splat_files import ply_bytes


def write_card(path, color, half_size=0.3, y=0.0):
    """Write a square in the plane x = 0, centred at `y` on the y axis."""
    across, z = (axis.ravel() for axis in np.meshgrid(*[np.arange(-half_size, half_size + 0.01, 0.02)] * 2))
    values = {"x": 0, "y": y + across, "z": z, "opacity": 9, "rot_0": 1, "rot_1": 0, "rot_2": 0, "rot_3": 0}
    values |= {f"scale_{n}": np.log(scale) for n, scale in enumerate((1e-4, 0.02, 0.02))}
    values |= {f"f_dc_{n}": (channel - 0.5) / 0.28209479 for n, channel in enumerate(color)}
    path.write_bytes(ply_bytes({"vertex": {name: np.full(len(z), v, "f4") for name, v in values.items()}}))
    return path
