"""A platform on a floor builds alike from each kind of file, be it a splat or a mesh."""

import json

import numpy as np
import pytest
import trimesh

from tests.support.built_scenes import BuiltScene, use_few_rays
from tests.support.splat_files import glb_bytes, gltf_parts, webp_bytes, write
from tests.support.splat_scenes import plain_cloud
from tests.support.usd_stages import array, prim, write_stage

SCALES = (0.04, 0.04, 0.001)


@pytest.fixture(autouse=True)
def few_rays(monkeypatch):
    use_few_rays(monkeypatch)


def sheet(columns, rows, z):
    return np.stack(np.meshgrid(0.05 * np.arange(columns), 0.05 * np.arange(rows), z), -1).reshape(-1, 3)


FLOOR = sheet(48, 40, 0)
PLATFORM = sheet(16, 16, 0.6)


def assert_platform_stands_on_floor(scene):
    assert scene.top_under(0.4, 0.4, 1) == pytest.approx(0.6, abs=0.003)
    assert scene.top_under(1.5, 1.2, 1) == pytest.approx(0, abs=0.003)


def sog_chunk(means):
    """Return the files of a SOG, version 1, of level discs. Their count must be a multiple of 16."""
    logs = np.sign(means) * np.log1p(np.abs(means))
    codes = np.round((logs + 1) / 3 * 65535).astype(int)
    pixels = {"lo": codes % 256, "hi": codes // 256, "q": 128, "s": 0, "c": 0}
    files = {}
    for name, rgb in pixels.items():
        rgba = np.full((len(means), 4), 252 if name == "q" else 255, np.uint8)
        rgba[:, :3] = rgb
        files[f"{name}.webp"] = webp_bytes(rgba.reshape(-1, 16, 4))
    meta = {
        "means": {
            "shape": [len(means), 3],
            "mins": [-1] * 3,
            "maxs": [2] * 3,
            "files": ["lo.webp", "hi.webp"],
        },
        "quats": {"files": ["q.webp"]},
        "scales": {"mins": np.log(SCALES).tolist(), "maxs": [0] * 3, "files": ["s.webp"]},
        "sh0": {"mins": [0] * 4, "maxs": [1, 1, 1, 5], "files": ["c.webp"]},
    }
    return files | {"meta.json": json.dumps(meta).encode()}


def test_a_streamed_sog_builds_from_all_its_chunks(tmp_path):
    chunks = {"0_0": FLOOR, "0_1": PLATFORM}
    leaves = [{"lods": {"0": {"file": n, "count": len(each)}}} for n, each in enumerate(chunks.values())]
    index = {
        "lodLevels": 1,
        "filenames": [f"{name}/meta.json" for name in chunks],
        "tree": {"children": leaves},
    }
    folder = write(tmp_path / "scan", {"lod-meta.json": json.dumps(index).encode()})
    for name, means in chunks.items():
        write(folder / name, sog_chunk(means))
    scene = BuiltScene(folder, tmp_path / "built", "--up=+z", "--scale", 1)
    assert scene.stats["gaussians"] == len(FLOOR) + len(PLATFORM)
    assert_platform_stands_on_floor(scene)


def test_a_glb_of_gaussians_is_a_splat(tmp_path):
    cloud = plain_cloud(np.vstack([FLOOR, PLATFORM]), SCALES, 0.99)
    path = write(
        tmp_path / "scan.glb", glb_bytes(*gltf_parts({name: 1.0 * each for name, each in cloud.items()}))
    )
    scene = BuiltScene(path, tmp_path / "built", "--up=+z", "--scale", 1)
    assert scene.package.splats and not scene.package.visuals
    assert_platform_stands_on_floor(scene)


def blocks():
    bounds = [[(0, 0, -0.1), (2.4, 2, 0)], [(0, 0, 0.55), (0.8, 0.8, 0.6)]]
    return trimesh.util.concatenate([trimesh.creation.box(bounds=each) for each in bounds])


def test_a_ply_of_triangles_is_a_mesh(tmp_path):
    blocks().export(tmp_path / "room.ply")
    scene = BuiltScene(tmp_path / "room.ply", tmp_path / "built", "--up=+z", "--scale", 1)
    assert scene.package.visuals and not scene.package.splats
    assert_platform_stands_on_floor(scene)


def test_a_usd_stage_brings_its_units_its_up_axis_and_its_layers(tmp_path):
    pytest.importorskip("pxr.Usd")
    mesh = blocks()
    y_up_cm = 100 * mesh.vertices[:, [0, 2, 1]] * (1, 1, -1)
    lines = [
        f"point3f[] points = {array(y_up_cm)}",
        f"int[] faceVertexCounts = {[3] * len(mesh.faces)}",
        f"int[] faceVertexIndices = {array(mesh.faces.ravel())}",
    ]
    units = 'metersPerUnit = 0.01\nupAxis = "Y"'
    layer = write_stage(tmp_path / "layer.usda", prim("Mesh", "room", *lines), units)
    stage = write_stage(tmp_path / "room.usda", "", f"{units}\nsubLayers = [@./layer.usda@]")
    scene = BuiltScene(stage, tmp_path / "built")
    layer.unlink()
    assert "warning" not in scene.result.output
    assert_platform_stands_on_floor(scene)
    assert scene.seen_from_above(0.4, 0.4, 1)[1] == pytest.approx(0.4, abs=0.001)
