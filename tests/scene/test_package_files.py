"""Reading, writing and verifying scene packages."""

import json
import os
import re
import shutil

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

from tests.support.overwriting import overwrite_unnoticed
from tests.support.packages import SAMPLE, copy_sample, dimos_package, edit_meta
from tickcam import Splat, TickcamError
from tickcam.scene.description import as_scene
from tickcam.scene.package.meta import Alignment
from tickcam.scene.package.reader import META_BYTES_MAX, read_package, validate
from tickcam.scene.package.writer import write_package


def test_the_sample_of_version_1_opens_wherever_it_is_put(tmp_path):
    folder = copy_sample(tmp_path)
    for location in (folder, str(folder / "scene.meta.json"), read_package(folder)):
        package = read_package(as_scene(location).package)
        assert package.splats == (Splat(folder / "card.ply", pos=(2, 1, 1), scale=5),)
        assert package.visuals == (folder / "poster.glb",)
        assert (package.collision, package.preview) == (folder / "collision.xml", folder / "preview.png")
        assert package.spawn.pos == (1, -2, 0)


def test_a_package_resolves_from_an_installed_python_package(tmp_path, monkeypatch):
    (tmp_path / "some_scenes").mkdir()
    (tmp_path / "some_scenes" / "__init__.py").touch()
    folder = copy_sample(tmp_path / "some_scenes")
    monkeypatch.syspath_prepend(tmp_path)
    assert read_package(as_scene("package:some_scenes/scene").package).folder == folder
    with pytest.raises(TickcamError, match=r"no_scenes.*Install"):
        read_package("package:no_scenes/scene")


def test_what_we_write_has_all_that_dimos_requires(tmp_path):
    for name in ("room.obj", "room.glb", "room.xml"):
        (tmp_path / name).write_text(name)
    package = write_package(tmp_path, visuals=["room.obj", tmp_path / "room.glb"], collision="room.xml")
    written = json.loads(package.path.read_text())
    assert isinstance(written["source_path"], str)
    assert set(written["alignment"]) == {"scale", "translation", "rotation_zyx_deg", "y_up"}
    assert written["artifact_frames"]["browser_visual"] == "source"
    assert written["artifact_frames"]["mujoco"] == "dimos_world"
    assert (written["artifacts"]["browser_visual"], written["visuals"]) == ("room.glb", ["room.obj"])
    assert str(tmp_path) not in package.path.read_text()


def test_a_rewrite_keeps_the_keys_that_we_do_not_know(tmp_path):
    folder = dimos_package(tmp_path)
    edit_meta(folder, lighting={"sun": "Süd"})
    before = json.loads((folder / "scene.meta.json").read_text())
    after = json.loads(write_package(folder).path.read_text())
    assert after.pop("artifact_frames").items() >= before.pop("artifact_frames").items()
    assert after.items() >= before.items()
    assert "entities/post.glb" in after["sha256"]


def test_the_alignment_follows_dimos():
    T = Alignment(scale=2, translation=(1, 2, 3), rotation_zyx_deg=(30, 20, 10)).matrix()
    rotated = Rotation.from_euler("ZYX", (30, 20, 10), degrees=True).apply([2 * 4, 2 * -6, 2 * 5])
    np.testing.assert_allclose((T @ (4, 5, 6, 1))[:3], rotated + np.array([1, 2, 3]))


@pytest.mark.parametrize(
    ("name", "damage", "cause"),
    [
        ("card.ply", lambda path: path.unlink(), "missing"),
        ("card.ply", lambda path: path.write_bytes(path.read_bytes()[::-1]), "has changed"),
        ("scene.meta.json", lambda path: os.truncate(path, 200), "cut off"),
        ("scene.meta.json", lambda path: os.truncate(path, 0), "empty"),
        ("scene.meta.json", lambda path: os.truncate(path, 64 * META_BYTES_MAX), "too large"),
        ("scene.meta.json", lambda path: path.write_text("[" * 100_000), "not valid.*JSON"),
        ("scene.meta.json", lambda path: path.write_text('{"tickcam_version": 2}'), "Upgrade"),
        ("scene.meta.json", lambda path: path.write_text("{}"), "source_path"),
    ],
)
def test_a_damaged_package_names_the_file_and_the_cause(tmp_path, name, damage, cause):
    folder = copy_sample(tmp_path)
    read_package(folder)  # The cache must not hide the damage.
    damage(folder / name)
    with pytest.raises(TickcamError, match=f"{re.escape(str(folder / name))}.*{cause}"):
        read_package(folder)


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"alignment": {"scale": -1}}, "mirror"),
        ({"splats": [{"path": "card.ply", "scale": -2}]}, "mirror"),
        ({"alignment": {"up": "y"}}, "unknown field `up`"),
        ({"artifact_frames": {}}, "must be 'source'"),
        ({"entities": [{"id": "a"}, {"id": "a"}]}, "own id"),
        ({"entities": [{"id": "a", "initial_pose": {"x": float("nan")}}]}, "NaN"),
    ],
)
def test_values_that_cannot_work_are_refused(tmp_path, changes, cause):
    folder = copy_sample(tmp_path)
    edit_meta(folder, **changes)
    with pytest.raises(TickcamError, match=f"scene.meta.json.*{cause}"):
        read_package(folder)


def test_a_refused_write_changes_nothing_and_a_good_one_accepts_an_edit(tmp_path):
    folder = copy_sample(tmp_path)
    for arguments, cause in (({"preview": "../a.png"}, "outside"), ({"collision": "a.xml"}, "missing")):
        with pytest.raises(TickcamError, match=cause):
            write_package(folder, **arguments)
    assert (folder / "scene.meta.json").read_bytes() == (SAMPLE / "scene.meta.json").read_bytes()
    (folder / "collision.xml").write_text("<mujoco/>")
    assert write_package(folder) == read_package(folder)


def _slots(node):
    for key, child in node.items() if isinstance(node, dict) else enumerate(node):
        yield node, key
        if isinstance(child, dict | list):
            yield from _slots(child)


@settings(max_examples=200, derandomize=True, deadline=None)
@given(st.data())
def test_any_value_in_any_place_is_taken_or_refused_by_name(data):
    path = SAMPLE / "scene.meta.json"
    document = json.loads(path.read_text())
    slots = list(_slots(document))
    node, key = slots[data.draw(st.integers(0, len(slots) - 1))]
    letters = st.characters(exclude_categories=["Cs"])  # All of UTF-8, which Hypothesis is slow to list.
    atoms = st.none() | st.booleans() | st.integers() | st.floats() | st.text(letters, max_size=3)
    node[key] = data.draw(atoms | st.lists(atoms, max_size=4) | st.just({}))
    try:
        package = validate(path, document)
    except TickcamError as error:
        assert str(path) in str(error)
    else:
        assert np.isfinite(package.meta.alignment.matrix()).all()
        assert all(splat.scale > 0 for splat in package.splats)


@pytest.mark.parametrize(
    "save",
    [
        lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
        lambda text: text.encode("utf-16"),
        lambda text: ("// The lab.\n" + text.rstrip().removesuffix("}") + ",}").encode(),
    ],
    ids=["Windows", "UTF-16", "comment and trailing comma"],
)
def test_a_meta_file_as_editors_save_it_is_the_same_package(tmp_path, save):
    path = shutil.copytree(SAMPLE, tmp_path / "scene") / "scene.meta.json"
    path.write_bytes(save(path.read_text()))
    assert read_package(path).meta == read_package(SAMPLE).meta


def test_an_overwrite_that_keeps_size_and_time_is_noticed(tmp_path):
    folder = shutil.copytree(SAMPLE, tmp_path / "scene")
    read_package(folder)
    overwrite_unnoticed(folder / "card.ply", (folder / "card.ply").read_bytes()[::-1])
    with pytest.raises(TickcamError, match=r"card\.ply.*has changed"):
        read_package(folder)


def test_a_written_package_holds_no_local_path(tmp_path):
    folder = shutil.copytree(SAMPLE, tmp_path / "scene")
    entity = {
        "id": "poster",
        "visual_path": folder / "poster.glb",
        "collision_paths": [str(folder / "card.ply")],
    }
    package = write_package(
        folder, entities=[entity], source=str(tmp_path / "scan.ply"), preview=folder / "preview.png"
    )
    assert str(tmp_path) not in package.path.read_text()
    assert (
        package.meta.entities[0].collision_paths == ("card.ply",) and package.meta.source_path == "scan.ply"
    )
