"""Small splat files in every format, written from the formats' descriptions and not by tickcam."""

import gzip
import io
import json
import struct
import zipfile

import cv2
import numpy as np
import zstandard

PLY_TYPES = {"f4": "float", "f8": "double", "u1": "uchar", "i2": "short", "u4": "uint"}


def splat_columns(count=40, rest=3, seed=0):
    """Return the properties of a standard 3DGS PLY, by name."""
    names = ["x", "y", "z", "opacity"]
    for prefix, size in (("f_dc", 3), ("f_rest", 3 * rest), ("scale", 3), ("rot", 4)):
        names += [f"{prefix}_{n}" for n in range(size)]
    return dict(
        zip(names, np.random.default_rng(seed).normal(size=(len(names), count)).astype("f4"), strict=True)
    )


def ply_bytes(elements, encoding="binary_little_endian", comments=(), newline="\n"):
    """`elements` maps names to dictionaries of columns. A column with two axes is written as a list."""
    lines = ["ply", f"format {encoding} 1.0", *(f"comment {each}" for each in comments)]
    order = ">" if "big" in encoding else "<"
    body = []
    for element, columns in elements.items():
        count = len(next(iter(columns.values())))
        lines.append(f"element {element} {count}")
        parts = []
        for name, column in columns.items():
            kind = "list uchar " * (column.ndim == 2) + PLY_TYPES[column.dtype.str[1:]]
            lines.append(f"property {kind} {name}")
            if column.ndim == 2:
                parts.append(np.full((count, 1), column.shape[1], "u1"))
            parts.append(column.reshape(count, column.shape[1] if column.ndim == 2 else 1))
        if encoding == "ascii":
            rows = (" ".join(repr(v) for part in parts for v in part[n].tolist()) for n in range(count))
            body.append("".join(row + newline for row in rows).encode())
        else:
            body.append(
                np.hstack([p.astype(p.dtype.newbyteorder(order)).view("u1") for p in parts]).tobytes()
            )
    return newline.join([*lines, "end_header", ""]).encode() + b"".join(body)


def compressed_elements(count=300, colour_range=True):
    rng = np.random.default_rng(1)
    names = [("x", "y", "z"), ("scale_x", "scale_y", "scale_z"), ("r", "g", "b")][: 2 + colour_range]
    chunk = {
        f"{end}_{name}": rng.uniform(low, low + 1, -(-count // 256)).astype("f4")
        for group in names
        for end, low in (("min", -1), ("max", 0))
        for name in group
    }
    packed = ("position", "rotation", "scale", "color")
    vertex = {f"packed_{name}": rng.integers(1 << 32, size=count, dtype="u4") for name in packed}
    sh = {f"f_rest_{n}": rng.integers(256, size=count, dtype="u1") for n in range(9)}
    return {"chunk": chunk, "vertex": vertex, "sh": sh}


def spz_bytes(version, count=40, degree=1, flags=0, extensions=b"", declared=None):
    rng = np.random.default_rng(2)
    widths = [9, 1, 3, 3, 3 if version == 2 else 4, 3 * degree * (degree + 2)]
    arrays = [rng.bytes(count * width) for width in widths if width]
    flags |= 2 * bool(extensions)
    header = struct.pack("<4sIIBBB", b"NGSP", version, declared or count, degree, 12, flags)
    if version != 4:
        return gzip.compress(header + b"\0" + b"".join(arrays) + extensions, mtime=0)
    streams = [zstandard.compress(array) for array in arrays]
    table = b"".join(struct.pack("<QQ", len(s), len(a)) for s, a in zip(streams, arrays, strict=True))
    header += struct.pack("<BI12x", len(streams), 32 + len(extensions))
    return header + extensions + table + b"".join(streams)


def webp_bytes(rgba):
    return cv2.imencode(".webp", rgba[..., [2, 1, 0, 3]], [cv2.IMWRITE_WEBP_QUALITY, 101])[1].tobytes()


def sog_files(version, **changes):
    """Return the files of a SOG of 60 Gaussians, by name. `changes` replace entries of its meta.json."""
    rng = np.random.default_rng(3)
    images = {name: rng.integers(1, 255, (8, 8, 4), "u1") for name in ("lo", "hi", "q", "s", "c", "labels")}
    images["q"][..., :3] = rng.integers(64, 192, (8, 8, 3))
    images["q"][..., 3] = rng.integers(252, 256, (8, 8))
    images["labels"][..., 1] %= 2
    images["palette"] = rng.integers(1, 256, (8, 192, 4), "u1")
    meta = {
        "means": {"mins": [-1, -2, -3], "maxs": [1, 2, 0.5], "files": ["lo.webp", "hi.webp"]},
        "quats": {"files": ["q.webp"]},
        "scales": {"files": ["s.webp"]},
        "sh0": {"files": ["c.webp"]},
        "shN": {"files": ["palette.webp", "labels.webp"]},
    }
    if version == 1:
        meta["means"]["shape"] = [60, 3]
        meta["scales"] |= {"mins": [-5, -6, -7], "maxs": [-1, -2, 0]}
        meta["sh0"] |= {"mins": [-1, -2, -3, -4], "maxs": [2, 1, 3, 5]}
        meta["shN"] |= {"mins": -0.5, "maxs": 0.25}
    else:
        meta |= {"version": version, "count": 60}
        meta["shN"] |= {"bands": 1, "count": 512}
        for entry in ("scales", "sh0", "shN"):
            meta[entry]["codebook"] = rng.normal(size=256).round(3).tolist()
    files = {f"{name}.webp": webp_bytes(image) for name, image in images.items()}
    return {"meta.json": json.dumps(meta | changes).encode(), **files}


def zip_bytes(files, method=zipfile.ZIP_DEFLATED):
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        for name, data in files.items():
            archive.writestr(zipfile.ZipInfo(name), data, method)
    return content.getvalue()


def write(path, content):
    """Write bytes as a file, or a dictionary of them as a folder, and return the path."""
    if isinstance(content, dict):
        path.mkdir(exist_ok=True)
        for name, data in content.items():
            write(path / name, data)
    else:
        path.write_bytes(content)
    return path
