"""Small splat files in every format, written from the formats' descriptions and not by tickcam."""

import base64
import gzip
import io
import json
import struct
import zipfile

import cv2
import numpy as np
import zstandard
from scipy.spatial.transform import Rotation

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


def compressed_elements(count=300, color_range=True):
    rng = np.random.default_rng(1)
    names = [("x", "y", "z"), ("scale_x", "scale_y", "scale_z"), ("r", "g", "b")][: 2 + color_range]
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


def moved(cloud, rotation, size=1.0, shift=0.0):
    """Return a dictionary of arrays after a similarity. Only the base colour is kept."""
    quats = (rotation * Rotation.from_quat(np.roll(cloud["quats_wxyz"], -1, axis=1))).as_quat()
    return {
        "means": shift + size * rotation.apply(cloud["means"]),
        "quats_wxyz": np.roll(quats, 1, axis=1),
        "scales": size * cloud["scales"],
        "opacities": cloud["opacities"],
        "sh": cloud["sh"][:, :1],
    }


def plain_ply(cloud, comments=()):
    opacities = np.clip(cloud["opacities"], 1e-6, 1 - 1e-6)
    columns = dict(zip("xyz", cloud["means"].T, strict=True)) | {
        "opacity": np.log(opacities / (1 - opacities))
    }
    groups = {"f_dc": cloud["sh"][:, 0], "scale": np.log(cloud["scales"]), "rot": cloud["quats_wxyz"]}
    columns |= {f"{name}_{n}": column for name, group in groups.items() for n, column in enumerate(group.T)}
    return ply_bytes(
        {"vertex": {name: np.array(each, "f4") for name, each in columns.items()}}, comments=comments
    )


def dot_splat_bytes(cloud):
    colors = np.column_stack([0.5 + 0.28209479 * cloud["sh"][:, 0], cloud["opacities"]])
    codes = np.clip(np.round(np.hstack([255 * colors, 128 + 128 * cloud["quats_wxyz"]])), 0, 255)
    return np.hstack(
        [np.hstack([cloud["means"], cloud["scales"]]).astype("<f4").view("u1"), codes.astype("u1")]
    ).tobytes()


def gltf_parts(cloud, **changes):
    """Return the document and the buffer of a glTF with one primitive. Integer arrays are normalised."""
    arrays = {
        "ROTATION": np.roll(cloud["quats_wxyz"], -1, axis=1),
        "SCALE": cloud["scales"],
        "OPACITY": cloud["opacities"][:, None],
    }
    for k in range(cloud["sh"].shape[1]):
        arrays[f"SH_DEGREE_{int(k**0.5)}_COEF_{k - int(k**0.5) ** 2}"] = cloud["sh"][:, k]
    arrays = {"POSITION": cloud["means"]} | {
        f"KHR_gaussian_splatting:{name}": a for name, a in arrays.items()
    }
    views = []
    accessors = []
    buffer = b""
    for array in arrays.values():
        array = array.astype("f4") if array.dtype.kind == "f" else array
        rows = np.pad(np.ascontiguousarray(array).view("u1"), [(0, 0), (4, 4 + -array[0].nbytes % 4)])
        views.append(
            {"buffer": 0, "byteOffset": len(buffer), "byteLength": rows.size, "byteStride": rows.shape[1]}
        )
        accessors.append(
            {
                "bufferView": len(accessors),
                "byteOffset": 4,
                "componentType": {"i1": 5120, "u1": 5121, "i2": 5122, "u2": 5123, "f4": 5126}[
                    array.dtype.str[1:]
                ],
                "normalized": array.dtype.kind != "f",
                "count": len(array),
                "type": f"VEC{array.shape[1]}".replace("VEC1", "SCALAR"),
            }
        )
        buffer += rows.tobytes()
    primitive = {
        "mode": 0,
        "attributes": {name: n for n, name in enumerate(arrays)},
        "extensions": {"KHR_gaussian_splatting": {"kernel": "ellipse", "colorSpace": "srgb_rec709_display"}},
    }
    document = {
        "asset": {"version": "2.0"},
        "accessors": accessors,
        "bufferViews": views,
        "buffers": [{"byteLength": len(buffer)}],
        "meshes": [{"primitives": [primitive]}],
        "nodes": [{"mesh": 0}],
        "scenes": [{"nodes": [0]}],
    }
    return document | changes, buffer


def packed_gltf_parts(spz):
    packing = {"extensions": {"KHR_gaussian_splatting_compression_spz_2": {"bufferView": 0}}}
    document = {
        "accessors": [],
        "bufferViews": [{"buffer": 0, "byteLength": len(spz)}],
        "buffers": [{"byteLength": len(spz)}],
        "meshes": [{"primitives": [{"mode": 0, "extensions": {"KHR_gaussian_splatting": packing}}]}],
        "nodes": [{"mesh": 0}],
    }
    return document, spz


def glb_bytes(document, buffer):
    text = json.dumps(document).encode()
    chunks = {b"JSON": text + b" " * (-len(text) % 4), b"BIN\0": buffer + bytes(-len(buffer) % 4)}
    body = b"".join(struct.pack("<I", len(chunk)) + kind + chunk for kind, chunk in chunks.items())
    return b"glTF" + struct.pack("<II", 2, 12 + len(body)) + body


def gltf_bytes(document, buffer, uri=None):
    uri = uri or "data:application/octet-stream;base64," + base64.b64encode(buffer).decode()
    return json.dumps(document | {"buffers": [{"byteLength": len(buffer), "uri": uri}]}).encode()


def write(path, content):
    """Write bytes as a file, or a dictionary of them as a folder, and return the path."""
    if isinstance(content, dict):
        path.mkdir(exist_ok=True)
        for name, data in content.items():
            write(path / name, data)
    else:
        path.write_bytes(content)
    return path
