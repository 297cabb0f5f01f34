"""Invariants of the CPU rasterizer: deterministic bytes, shared assets, and errors for bad input."""

from dataclasses import replace

import numpy as np
import pytest
from msgspec import structs

from tests.support.meshes import (
    ALL_SHAPES_EYE,
    ALL_SHAPES_TARGET,
    all_shapes_model,
    draw,
    draw_model,
    image_arrays,
    model_of,
)
from tests.support.worlds import posed_model
from tickcam.errors import InputError, SceneError
from tickcam.render.backend import NOTHING
from tickcam.render.kernels import threads
from tickcam.render.mesh.cpu import CpuMeshes
from tickcam.scene.assets import Asset, Assets
from tickcam.scene.world import Geom, Material, Texture, World

ASSETS = f"""
    <texture type="skybox" builtin="gradient" rgb1=".3 .5 .7" rgb2="0 0 0" width="32" height="32"/>
    <texture name="t" type="2d" builtin="checker" rgb1="1 .5 0" rgb2="0 .5 1" width="50" height="50"/>
    <hfield name="rough" nrow="60" ncol="60" size="3 3 .05 .1"
            elevation="{" ".join(map(str, np.random.default_rng(0).random(3600)))}"/>"""
EXTRAS = """
    <light pos="0 -1 2" dir="0 .4 -1"/>
    <geom type="hfield" hfield="rough" pos="2.5 -1 -.02"/>
    <geom type="mesh" mesh="plain" pos="0 -.9 .6" rgba="0 1 0 .4"/>
    <geom size=".2" pos=".2 -.7 .5" rgba="1 0 0 .5"/>"""


@pytest.fixture(scope="module")
def posed():
    return posed_model(all_shapes_model('texture="t" texrepeat="5 5"', ASSETS, EXTRAS, floor="0 0 1"))


@pytest.fixture(scope="module")
def view(posed):
    return posed.view(ALL_SHAPES_EYE, ALL_SHAPES_TARGET, width=301, height=203, focal=130.0)


def bytes_of(image, window=np.s_[:]):
    return [array[window].tobytes() for array in image_arrays(image)]


def test_a_pixel_does_not_depend_on_the_rectangle(posed, view):
    rng = np.random.default_rng(0)
    corners = rng.integers(0, (view.width, view.height), (40, 2))
    rects = [(*corner, *rng.integers(1, np.subtract((302, 204), corner))) for corner in corners]
    rects += [(0, row, view.width, 1) for row in range(view.height)] + [(7, 9, 0, 0)]
    whole, *parts = draw(posed, view, *(replace(view, rect=tuple(map(int, rect))) for rect in rects))
    assert whole.glass.alpha.any()
    for (left, top, columns, rows), part in zip(rects, parts, strict=True):
        assert bytes_of(part) == bytes_of(whole, np.s_[top : top + rows, left : left + columns])


def test_bytes_do_not_depend_on_threads_or_on_earlier_frames(posed, view, monkeypatch):
    scene = CpuMeshes().load(posed.world, posed.assets)
    found = []
    for count in (1, 2, 5):
        monkeypatch.setattr(threads, "thread_count", lambda count=count: count)
        found.append(scene.draw([view])[0])
        scene.draw([posed.view((count, 1, 1), (0, 0, 0), width=150, height=100)])
    assert bytes_of(found[0]) == bytes_of(found[1]) == bytes_of(found[2])


def test_without_color_the_depth_is_the_same(posed, view):
    with_color, without_color = map(image_arrays, draw(posed, view, replace(view, color=False)))
    for index in (1, 2, 4, 5, 6):
        np.testing.assert_array_equal(without_color[index], with_color[index])


def test_an_empty_world_is_black_at_infinite_depth():
    _, image = draw_model(model_of(""), (0, 0, 1), (1, 0, 0), width=5, height=3)
    assert image.glass is None and image.opaque.rgb.shape == (3, 5, 3) and not image.opaque.rgb.any()
    assert (image.opaque.depth == np.inf).all() and (image.opaque.objects == NOTHING).all()


def test_a_recolored_world_fetches_and_prepares_nothing(posed, view):
    fetched = []
    assets = Assets(lambda digest: fetched.append(digest) or Asset.of(posed.assets.arrays(digest)).content)
    first = CpuMeshes().load(posed.world, assets).draw([view])[0]
    count = len(fetched)
    red = tuple(structs.replace(each, rgba=(1, 0, 0, 1)) for each in posed.world.materials)
    second = CpuMeshes().load(structs.replace(posed.world, materials=red), assets).draw([view])[0]
    assert len(fetched) == count > 0
    assert bytes_of(first) != bytes_of(second)


def test_a_scene_outlives_the_cache_of_assets(posed, view):
    assets = Assets(lambda digest: Asset.of(posed.assets.arrays(digest)).content)
    scene = CpuMeshes().load(posed.world, assets)
    before = bytes_of(scene.draw([view])[0])
    del assets
    # New arrays would reuse any memory that the scene points to and failed to keep alive.
    overwrites = [np.full(1 << size, 255, np.uint8) for size in range(6, 20) for _ in range(8)]
    assert overwrites and bytes_of(scene.draw([view])[0]) == before


@pytest.mark.parametrize("seed", range(30))
def test_extreme_numbers_give_depths_in_range(posed, view, seed):
    rng = np.random.default_rng(seed)

    def extreme(*shape):
        return rng.choice([-1, 1], shape) * 10.0 ** rng.choice([-300, -30, -8, 0, 0, 0, 8, 30, 300], shape)

    poses = view.T_world_camera.copy()
    poses[:3, 3] = extreme(3) if seed % 2 else poses[:3, 3]
    lens = dict(zip(("fx", "fy", "cx", "cy"), abs(extreme(4)), strict=True))
    extreme_view = replace(
        view, T_world_camera=poses, rect=(3, 1, 50, 30), clip_m=rng.choice([1e-9, 0.05]), **lens
    )
    (image,) = draw(posed, extreme_view)
    assert (image.opaque.depth > 0).all()
    assert ((image.opaque.objects == NOTHING) == np.isinf(image.opaque.depth)).all()


@pytest.mark.parametrize(
    "change",
    [{"rect": (0, 0, -4, 4)}, {"fx": 0.0}, {"clip_m": 0.0}, {"T_world_entities": np.empty((0, 4, 4))}],
)
def test_a_view_that_cannot_be_drawn_is_refused(posed, view, change):
    with pytest.raises(InputError, match="view"):
        draw(posed, replace(view, **change))


@pytest.mark.parametrize(
    "change",
    [
        {"faces": np.int32([[0, 1, 3]])},
        {"face_normals": np.int32([[0, 0]])},
        {"vertices": np.full((3, 3), np.nan, np.float32)},
        {"pixels": np.zeros((2, 4, 4, 4), np.uint8)},
    ],
)
def test_a_damaged_asset_is_refused(change):
    corners = np.eye(3, dtype=np.float32)
    face = np.int32([[0, 1, 2]])
    valid = {"vertices": corners, "normals": corners, "faces": face, "face_normals": face}
    valid["pixels"] = np.zeros((1, 4, 4, 4), np.uint8)
    world = World(
        geoms=(Geom(object=0, entity=0, shape="mesh", size=(1, 1, 1), mesh="asset"),),
        materials=(Material(texture=Texture(kind="2d", asset="asset")),),
    )
    CpuMeshes().load(world, Assets(lambda _: Asset.of(valid).content))
    with pytest.raises(SceneError, match="Check its file"):
        CpuMeshes().load(world, Assets(lambda _: Asset.of(valid | change).content))
