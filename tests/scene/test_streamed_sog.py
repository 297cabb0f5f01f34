"""A streamed SOG is its finest level and its environment, wherever a splat file is taken."""

import json
import shutil
import tracemalloc

import numpy as np
import pytest

import tickcam
from tests.support import sims
from tests.support.splat_files import sog_files, webp_bytes, write, zip_bytes
from tickcam import load_splats
from tickcam.cli.options import scene_from_flags
from tickcam.errors import SceneError
from tickcam.scene.description import as_scene
from tickcam.scene.formats import builder, streamed_sog
from tickcam.scene.formats.load import splat_fingerprint
from tickcam.scene.package.reader import read_package
from tickcam.scene.package.writer import write_package
from tickcam.sim.visuals.splats import expand_link_folder, read_splat_file

FIELDS = ("means", "quats_wxyz", "scales", "opacities")


def chunk(shift, **changes):
    means = {"mins": [shift, -2, -3], "maxs": [shift + 1, 2, 0.5], "files": ["lo.webp", "hi.webp"]}
    return sog_files(2, means=means, **changes)


def leaf(**runs):
    lods = {name[1:]: dict(zip(("file", "offset", "count"), run, strict=True)) for name, run in runs.items()}
    return {"bound": {"min": [0, 0, 0], "max": [1, 1, 1]}, "lods": lods}


def write_index(folder, **changes):
    """The folders' names say nothing of their level, and one leaf has only the coarse one."""
    leaves = [
        leaf(l0=(2, 0, 45), l1=(0, 0, 30)),
        leaf(l0=(1, 0, 20)),
        leaf(l0=(2, 45, 15)),
        leaf(l1=(0, 30, 30)),
    ]
    index = {
        "version": 1,
        "lodLevels": 2,
        "counts": [80, 60],
        "environment": "env/meta.json",
        "filenames": ["0_0/meta.json", "b/meta.json", "c/meta.json"],
        "tree": {"children": [{"children": leaves[:2]}, {"children": leaves[2:]}]},
    }
    (folder / "lod-meta.json").write_text(json.dumps(index | changes))
    return folder / "lod-meta.json"


@pytest.fixture
def folder(tmp_path):
    folder = tmp_path / "scene"
    folder.mkdir()
    write(folder / "0_0", chunk(-1))
    write(folder / "b", chunk(0, count=20, model="antialiased"))
    write(folder / "c", chunk(1))
    write(folder / "env", chunk(5, shN=None))
    write_index(folder)
    return folder


def assert_is_joined(cloud, paths):
    parts = [load_splats(path) for path in paths]
    for name in FIELDS:
        np.testing.assert_array_equal(
            getattr(cloud, name), np.concatenate([getattr(each, name) for each in parts])
        )
    padded = [np.pad(each.sh, ((0, 0), (0, 4 - each.sh.shape[1]), (0, 0))) for each in parts]
    np.testing.assert_array_equal(cloud.sh, np.concatenate(padded))


def test_it_is_the_finest_level_and_then_the_environment(folder):
    shutil.rmtree(folder / "0_0")
    renamed = shutil.copy(folder / "lod-meta.json", folder / "index")
    for path in (folder, folder / "lod-meta.json", renamed):
        cloud = load_splats(path)
        assert len(cloud.means) == 140 and cloud.antialiased and cloud.up is None
        assert_is_joined(cloud, [folder / "b", folder / "c", folder / "env"])


def test_only_an_environment_that_the_index_names_is_drawn(folder):
    write(folder / "environment.sog", zip_bytes(chunk(6)))
    finest = [folder / "b", folder / "c"]
    assert_is_joined(load_splats(write_index(folder, environment=None)), finest)
    named = load_splats(write_index(folder, environment="environment.sog"))
    assert_is_joined(named, [*finest, folder / "environment.sog"])


@pytest.mark.parametrize(
    ("encoding", "start"), [("utf-8-sig", ""), ("utf-16", ""), ("utf-8", "// Mine.\r\n")]
)
def test_an_index_that_was_saved_by_an_editor(folder, encoding, start):
    path = folder / "lod-meta.json"
    path.write_bytes((start + path.read_text()).encode(encoding))
    assert len(load_splats(folder).means) == 140


def test_numbers_that_a_script_wrote_as_floats_or_text(folder):
    assert len(load_splats(write_index(folder, version="1", counts=[80.0, "60"])).means) == 140


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"version": 2}, "version 2 is not supported"),
        ({"environment": "../scene/env/meta.json"}, "outside the SOG"),
        ({"environment": "/env/meta.json"}, "outside the SOG"),
        ({"filenames": ["0_0/meta.json", "b/meta.json", "..\\c\\meta.json"]}, "outside the SOG"),
        ({"environment": "sky/meta.json"}, "chunk 'sky/meta.json' is missing"),
        ({"environment": "./c/meta.json"}, "one chunk twice"),
        ({"environment": "lod-meta.json"}, "in 'lod-meta.json', it is JSON, but not"),
        (
            {"filenames": ["0_0/meta.json", "c/meta.json", "b/meta.json"]},
            "60 Gaussians, and the index says 20",
        ),
        ({"filenames": ["0_0/meta.json"]}, "names file . of 1"),
        ({"counts": [81, 60]}, "80 of 81 Gaussians"),
        ({"tree": {}}, "holds no Gaussians"),
        ({"tree": leaf(l0=(1, 0, -1))}, "not a valid lod-meta.json"),
        ({"tree": leaf(l0=(1, 0, 10**9))}, "the limit is 100,000,000"),
    ],
)
def test_a_bad_index_is_refused_with_its_cause(folder, changes, words):
    with pytest.raises(SceneError, match=words):
        load_splats(write_index(folder, **changes))


def test_damaged_files_are_named(folder, tmp_path):
    files = {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*.*")}
    with pytest.raises(SceneError, match=r"Unpack it, and give its lod-meta\.json"):
        load_splats(write(tmp_path / "scene.zip", zip_bytes(files)))
    (folder / "c/q.webp").write_bytes(files["c/q.webp"][:50])
    with pytest.raises(SceneError, match=r"in 'c/meta\.json', the file is cut off: the image 'q\.webp'"):
        load_splats(folder)
    for content in (files["lod-meta.json"][:100], b'{"lodLevels":1,"tree":' + b'{"children":[' * 50_000):
        (folder / "lod-meta.json").write_bytes(content)
        with pytest.raises(SceneError, match="is damaged"):
            load_splats(folder)


def test_limits_hold_for_the_sum_of_the_chunks(folder, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(builder, "DECODED_BYTES_MAX", 100 * 4 * 23)
        assert len(load_splats(folder / "c").means) == 60
        with pytest.raises(SceneError, match="140 Gaussians would take"):
            load_splats(folder)
    monkeypatch.setattr(streamed_sog, "CHUNKS_MAX", 1)
    with pytest.raises(SceneError, match="2 chunks, past the limit"):
        load_splats(folder)


def test_one_chunk_is_in_memory_at_a_time(tmp_path):
    pixels = {name: webp_bytes(np.full((100, 100, 4), 253, "u1")) for name in chunk(0) if name != "meta.json"}
    pixels["q.webp"] = webp_bytes(np.full((100, 100, 4), (128, 128, 128, 253), "u1"))
    for n in range(30):
        write(tmp_path / str(n), chunk(n, count=10_000, shN=None) | pixels)
    tree = {"children": [leaf(l0=(n, 0, 10_000)) for n in range(30)]}
    names = [f"{n}/meta.json" for n in range(30)]
    path = write_index(tmp_path, filenames=names, tree=tree, counts=[], environment=None)
    tracemalloc.start()
    try:
        assert len(load_splats(path).means) == 300_000
        assert tracemalloc.get_traced_memory()[1] < 1.2 * 300_000 * 14 * 4
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("name", ["", "lod-meta.json", "flat.lod-meta.json"])
def test_it_is_one_splat_as_a_scene_as_a_flag_and_in_a_package(folder, name):
    shutil.copy(folder / "lod-meta.json", folder / "flat.lod-meta.json")
    splat = tickcam.Splat(folder / name)
    assert as_scene(folder / name).splats == scene_from_flags(folder / name, None).splats == (splat,)
    assert expand_link_folder(sims.load()[0], splat) == [splat]
    write_package(folder.parent, splats=[splat])
    (packaged,) = read_package(folder.parent).splats
    assert read_splat_file(packaged) is read_splat_file(splat)


def test_it_may_be_a_links_splat(folder):
    cart = folder.rename(folder.parent / "cart")
    links = expand_link_folder(sims.load()[0], tickcam.Splat(cart.parent))
    assert links == [tickcam.Splat(cart, body="cart")]


@pytest.mark.parametrize("name", ["", "lod-meta.json"])
def test_a_change_to_any_file_that_is_read_shows(folder, name):
    for changed in ("lod-meta.json", "b/meta.json", "c/lo.webp", "env/s.webp"):
        before = splat_fingerprint(folder / name)
        assert splat_fingerprint(folder / name) == before
        (folder / changed).write_bytes((folder / changed).read_bytes())
        assert splat_fingerprint(folder / name) != before
