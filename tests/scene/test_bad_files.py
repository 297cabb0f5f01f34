"""A bad file gives a SceneError that names it, in little memory; a few bad Gaussians give a warning."""

import gzip
import os
import tracemalloc
import warnings
import zipfile

import numpy as np
import pytest

from tests.support import splat_files as files
from tests.support.splat_files import ply_bytes, sog_files, splat_columns, spz_bytes, write, zip_bytes
from tests.support.splat_scenes import random_cloud
from tickcam import load_splats
from tickcam.errors import SceneError, TickcamWarning

PLY = ply_bytes({"vertex": splat_columns()})
POINTS = {name: np.zeros(3, "f4") for name in "xyz"}
FACES = {"vertex_indices": np.ones((2, 3), "u4")}
CLOUD = random_cloud(0, 8, degree=1)
NODES = [{"children": [1], "scale": [1, 2, 3]}, {"mesh": 0, "rotation": [0.6, 0, 0, 0.8]}]
GLTF = files.gltf_parts(CLOUD, nodes=NODES)


def glb_with(**changes):
    return files.glb_bytes(*files.gltf_parts(CLOUD, **changes))


VALID = {
    "ply": PLY,
    "ply with lists": ply_bytes({"face": FACES, "vertex": splat_columns(4)}, "binary_big_endian"),
    "ascii ply": ply_bytes({"face": FACES, "vertex": splat_columns(4)}, "ascii"),
    "compressed ply": ply_bytes(files.compressed_elements(20)),
    "spz 2": spz_bytes(2),
    "spz 3": spz_bytes(3),
    "spz 4": spz_bytes(4),
    "spz 2 without gzip": gzip.decompress(spz_bytes(2)),
    "sog 1": zip_bytes(sog_files(1), zipfile.ZIP_STORED),
    "sog 2": zip_bytes(sog_files(2)),
    "splat": files.dot_splat_bytes(CLOUD),
    "glb": files.glb_bytes(*GLTF),
    "glb with spz": files.glb_bytes(*files.packed_gltf_parts(spz_bytes(2))),
    "gltf": files.gltf_bytes(*GLTF),
}


def without(mapping, key):
    return {name: value for name, value in mapping.items() if name != key}


# What is slow to make is a function, since every process of a parallel run imports this file.
BAD = {
    "empty": (b"", "is empty"),
    "text": (b"hello", "not a splat file"),
    "web page": (b"<!DOCTYPE html>", "web page"),
    "lfs": (b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
    "cut glb": (VALID["glb"][:-4], "cut off"),
    "glb 1": (b"glTF\1\0\0\0\0\0\0\0", "version 1 is not supported"),
    "gltf of meshes": (b'{"asset": {}, "accessors": []}', "no Gaussians"),
    "mirror": (glb_with(nodes=[{"mesh": 0, "scale": [1, -1, 1]}]), "mirrors"),
    "collapse": (glb_with(nodes=[{"mesh": 0, "scale": [1, 0, 1]}]), "scale of 0"),
    "cycle": (glb_with(nodes=[{"mesh": 0, "children": [0]}]), "its own ancestor"),
    "draco": (glb_with(extensionsRequired=["KHR_draco_mesh_compression"]), "KHR_draco_mesh_compression"),
    "glb declares more": (
        glb_with(accessors=[a | {"count": 10**7} for a in GLTF[0]["accessors"]]),
        "runs past",
    ),
    "glb of zeros": (
        glb_with(accessors=[{"componentType": 5126, "count": 10**7, "type": "VEC3"}] * 8),
        "300-fold",
    ),
    "no buffer": (files.gltf_bytes(*GLTF, uri="a.bin"), "'a.bin' is missing"),
    "cut splat": (VALID["splat"][:-1], "cut off"),
    "noise": (np.random.default_rng(0).bytes(3200), "not a splat file"),
    "other json": (b'{"a": 1}', "not the meta.json"),
    "deep json": (b'{"a":' * 100_000, "not a valid meta.json"),
    "huge json": (b"{" + b" " * (2 << 20), "past its limit"),
    "gzipped ply": (gzip.compress(PLY), "Unpack it"),
    "zipped ply": (zip_bytes({"a.ply": PLY}), "no meta.json"),
    "point cloud": (ply_bytes({"vertex": POINTS}), "point cloud with no Gaussians"),
    "mesh": (ply_bytes({"vertex": POINTS, "face": FACES}), "mesh with no Gaussians"),
    "no rows": (ply_bytes({"vertex": splat_columns(0)}), "no Gaussians"),
    "no opacity": (ply_bytes({"vertex": without(splat_columns(), "opacity")}), "lack opacity"),
    "part of a degree": (ply_bytes({"vertex": splat_columns(rest=4)}), "12 f_rest"),
    "cut ply": (PLY[:-1], "cut off"),
    "endless header": (b"ply\ncomment " + b"a" * (2 << 20), "does not end"),
    "ply declares more": (PLY.replace(b"vertex 40", b"vertex 4000000"), "cut off"),
    "ply past the count": (PLY.replace(b"vertex 40", b"vertex 4000000000"), "limit is 100,000,000"),
    "spz past the size": (spz_bytes(3, degree=3, declared=90_000_000), "limit is 8 GiB"),
    "spz past the ratio": (spz_bytes(3, declared=20_000_000), "300-fold"),
    "spz with a huge tail": (lambda: spz_bytes(3, extensions=bytes(30 << 20)), "more data than"),
    "spz 1": (spz_bytes(1), "version 1 is not supported"),
    "sog 3": (sog_files(3), "version 3 is not supported"),
    "no meta": (without(sog_files(2), "meta.json"), "no meta.json"),
    "no image": (without(sog_files(2), "q.webp"), "'q.webp' is missing"),
    "small image": (sog_files(2, count=65), "64 pixels for 65"),
    "huge image": (
        lambda: sog_files(2) | {"q.webp": files.webp_bytes(np.ones((2000, 2000, 4), "u1"))},
        "2000 by",
    ),
    "huge member": (lambda: zip_bytes(sog_files(2) | {"q.webp": bytes(30 << 20)}), "past its limit"),
    "bzip2": (zip_bytes(sog_files(2), zipfile.ZIP_BZIP2), "unusual method"),
}


@pytest.mark.parametrize("case", BAD)
def test_bad_files_are_refused_by_name_in_little_memory(tmp_path, case):
    content, cause = BAD[case]
    path = write(tmp_path / "scene.ply", content() if callable(content) else content)
    tracemalloc.start()
    try:
        with pytest.raises(SceneError) as caught:
            load_splats(path)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    name, _, text = str(caught.value).partition(": ")
    assert name == str(path) and cause in text
    assert peak < 10 << 20


def test_what_is_not_a_readable_splat_is_refused(tmp_path):
    with pytest.raises(SceneError, match="no such file"):
        load_splats(tmp_path / "missing.ply")
    with pytest.raises(SceneError, match="damaged or mislabelled"):
        load_splats(write(tmp_path / "a.splat", bytes(64)))
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(SceneError, match="a pipe or a device"):
        load_splats(tmp_path / "pipe")


@pytest.mark.parametrize("name", ["../q.webp", "a/../../q.webp", "..\\q.webp", "C:q.webp", "{folder}/q.webp"])
def test_a_name_cannot_leave_the_sog(tmp_path, name):
    name = name.format(folder=tmp_path)
    sog = sog_files(2, quats={"files": [name]})
    write(tmp_path / "q.webp", sog["q.webp"])
    for content, path in ((sog, "folder"), (zip_bytes(sog | {name: sog["q.webp"]}), "a.sog")):
        with pytest.raises(SceneError, match="outside the SOG"):
            load_splats(write(tmp_path / path, content))


def test_a_few_bad_gaussians_are_dropped_with_one_warning(tmp_path):
    columns = splat_columns(20_000)
    columns["x"][0] = columns["opacity"][5] = columns["f_rest_8"][9000] = np.nan
    columns["scale_0"][19_999] = 1000
    for n in range(4):
        columns[f"rot_{n}"][7] = 0
    columns["opacity"][1:3] = np.inf, -np.inf
    columns["scale_1"][3] = -np.inf
    with pytest.warns(TickcamWarning, match="dropped 5 of 20,000") as caught:
        cloud = load_splats(write(tmp_path / "a.ply", ply_bytes({"vertex": columns})))
    assert len(caught) == 1
    np.testing.assert_array_equal(cloud.means[:, 1], np.delete(columns["y"], [0, 5, 7, 9000, 19_999]))
    np.testing.assert_array_equal(cloud.sh[:, 0, 0], np.delete(columns["f_dc_0"], [0, 5, 7, 9000, 19_999]))
    assert (*cloud.opacities[:2], cloud.scales[2, 1]) == (1, 0, 0)


def test_all_bad_is_an_error(tmp_path):
    columns = splat_columns() | {"z": np.full(40, np.inf, "f4")}
    with pytest.raises(SceneError, match="all 40 of its Gaussians"):
        load_splats(write(tmp_path / "a.ply", ply_bytes({"vertex": columns})))


def is_refused(path):
    """Load a file, and check that the result is valid unless it is a SceneError."""
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        warnings.simplefilter("ignore", TickcamWarning)
        try:
            cloud = load_splats(path)
        except SceneError as error:
            assert str(error).startswith(str(path)) and "\n" not in str(error)
            return True
    count = len(cloud.means)
    shapes = {
        "means": (3,),
        "quats_wxyz": (4,),
        "scales": (3,),
        "opacities": (),
        "sh": (cloud.sh.shape[1], 3),
    }
    for name, shape in shapes.items():
        array = getattr(cloud, name)
        assert array.shape == (count, *shape) and array.flags.c_contiguous
        assert array.dtype == np.float32 or (name == "means" and np.abs(array).max() > 1000)
        assert np.isfinite(array.astype(np.float32)).all()
    assert count > 0 and cloud.sh.shape[1] in (1, 4, 9, 16)
    assert cloud.scales.min() >= 0 and 0 <= cloud.opacities.min() <= cloud.opacities.max() <= 1
    assert np.allclose(np.linalg.norm(cloud.quats_wxyz, axis=1), 1, atol=1e-5)
    return False


def corrupt(content, rng):
    """Overwrite, insert or delete a few bytes, most often near an end, where the structure is."""
    damaged = bytearray(content)
    for _ in range(rng.integers(1, 4)):
        place = int(rng.beta(0.4, 0.6) * (len(damaged) - 1))
        news = [rng.bytes(1), rng.bytes(1), bytes([rng.choice(list(b'0123456789-e \n"\xff\0'))]), b"", b"99"]
        damaged[place : place + 1] = news[rng.integers(len(news))]
    return bytes(damaged)


@pytest.mark.parametrize("kind", VALID)
def test_every_truncation_is_refused(tmp_path, kind):
    content = VALID[kind]
    assert not is_refused(write(tmp_path / "a", content))
    # Text that is cut inside its last number is a valid file with another number.
    end = content.rindex(b" ") if kind == "ascii ply" else len(content)
    for length in {*range(40), *range(end - 30, end), *np.random.default_rng(0).integers(end, size=100)}:
        # A .splat states no count, so its first rows are a valid file.
        is_valid = kind == "splat" and length > 0 and length % 32 == 0
        assert is_refused(write(tmp_path / "a", content[:length])) != is_valid, length


@pytest.mark.parametrize("kind", VALID)
def test_corruption_gives_a_scene_error_or_a_valid_cloud(tmp_path, kind):
    rng = np.random.default_rng(0)
    assert sum(is_refused(write(tmp_path / "a", corrupt(VALID[kind], rng))) for _ in range(300)) > 0


@pytest.mark.parametrize("version", [2, 3])
def test_corruption_inside_the_gzip(tmp_path, version):
    rng = np.random.default_rng(0)
    content = gzip.decompress(spz_bytes(version, extensions=bytes(8)))
    refused = [is_refused(write(tmp_path / "a", gzip.compress(corrupt(content, rng)))) for _ in range(200)]
    assert 0 < sum(refused) < len(refused)


@pytest.mark.parametrize("version", [1, 2])
def test_corruption_inside_a_sog(tmp_path, version):
    rng = np.random.default_rng(0)
    sog = sog_files(version)
    folder = write(tmp_path / "a", sog)
    refused = []
    for name in [*sog] * 20 + ["meta.json"] * 150:
        write(folder / name, corrupt(sog[name], rng))
        refused.append(is_refused(folder))
        write(folder / name, sog[name])
    assert 0 < sum(refused) < len(refused)
