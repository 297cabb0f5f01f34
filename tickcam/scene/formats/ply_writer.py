"""Writes Gaussians as the binary PLY of 3DGS, which every viewer reads."""

from pathlib import Path

import numpy as np

from tickcam.scene.formats.draft import blocks
from tickcam.scene.gaussians import Gaussians


def write_ply(path: Path, cloud: Gaussians) -> None:
    """Write a new file. The up axis is not recorded."""
    groups = {"f_dc": 3, "f_rest": 3 * (cloud.sh.shape[1] - 1), "scale": 3, "rot": 4}
    names = ["opacity", *(f"{group}_{n}" for group, size in groups.items() for n in range(size))]
    mean_type = "double" if cloud.means.dtype == np.float64 else "float"
    row_type = np.dtype([("mean", "<f8" if mean_type == "double" else "<f4", 3), ("rest", "<f4", len(names))])
    header = ["ply", "format binary_little_endian 1.0", *["comment SplatRenderMode: mip"] * cloud.antialiased]
    header += [f"element vertex {len(cloud.means)}", *(f"property {mean_type} {axis}" for axis in "xyz")]
    header += [f"property float {name}" for name in names]
    with path.open("xb") as file:
        file.write("\n".join([*header, "end_header", ""]).encode())
        for rows in blocks(len(cloud.means)):
            # Other readers may not take the infinite logarithms of 0 and 1.
            opacities = np.clip(cloud.opacities[rows].astype(float), 1e-9, 1 - 1e-9)
            columns = [
                np.log(opacities / (1 - opacities)),
                cloud.sh[rows, 0],
                cloud.sh[rows, 1:].swapaxes(1, 2).reshape(len(opacities), groups["f_rest"]),
                np.log(np.maximum(cloud.scales[rows], 1e-30)),
                cloud.quats_wxyz[rows],
            ]
            table = np.empty(len(opacities), row_type)
            table["mean"] = cloud.means[rows]
            table["rest"] = np.column_stack(columns)
            file.write(table.tobytes())
