"""What is read from a model: which geoms show, their materials, and what cannot be drawn."""

import cv2
import mujoco
import numpy as np
import pytest

from tests.support.sims import mujoco_parses
from tests.support.splat_files import ply_bytes, splat_columns
from tickcam.errors import InputError, SceneError
from tickcam.scene.arrays import unpack
from tickcam.scene.description import Scene, Splat
from tickcam.scene.world import assets_of
from tickcam.sim.visuals.assets import ModelAssetCache
from tickcam.sim.visuals.visual_scene import read_visual_scene

ROOM = """
<mujoco>
  <asset>
    <texture name="dusk" type="skybox" builtin="gradient" width="8" height="8"/>
    <material name="paint" rgba="1 0 0 1"/>
  </asset>
  <worldbody>
    <geom name="floor" type="plane" size="0 0 1"/>
    <geom name="table" type="box" size="1 1 1" group="2" material="paint"/>
    <geom name="ghost" size="1" rgba="1 1 1 0"/>
    <body name="arm">
      <geom name="shell" size=".1" material="paint" rgba="0 0 1 1"/>
      <geom name="hull" size=".1" group="3"/>
      <body name="hand"><geom name="palm" size=".1" group="1"/></body>
    </body>
    <body name="bumper"><geom name="pad" size=".1" group="4"/></body>
  </worldbody>
</mujoco>"""
USUAL = {"floor", "table", "shell", "palm", "skybox"}


@pytest.fixture
def cloud(tmp_path):
    path = tmp_path / "cloud.ply"
    path.write_bytes(ply_bytes({"vertex": splat_columns()}))
    return path


def read(model, **scene):
    return read_visual_scene(model, Scene(**scene), ModelAssetCache())


def shown(**scene):
    model = mujoco.MjModel.from_xml_string(ROOM)
    world = read(model, **scene).world
    return {model.geom(geom.object).name for geom in world.geoms} | ({"skybox"} if world.skybox else set())


def test_the_geoms_and_colors_are_those_of_mujocos_own_scene():
    model = mujoco.MjModel.from_xml_string(ROOM)
    data = mujoco.MjData(model)
    scene = mujoco.MjvScene(model, 20)
    mujoco.mj_forward(model, data)
    mujoco.mjv_updateScene(
        model, data, mujoco.MjvOption(), None, mujoco.MjvCamera(), mujoco.mjtCatBit.mjCAT_ALL, scene
    )
    world = read(model).world
    expected = {geom.objid: tuple(geom.rgba) for geom in scene.geoms[: scene.ngeom]}
    assert {geom.object: world.materials[geom.material].rgba for geom in world.geoms} == expected
    assert shown() == USUAL


@pytest.mark.parametrize(
    ("scene", "expected"),
    [
        ({"hide": ["table"]}, USUAL - {"table"}),
        ({"hide": ["arm"]}, USUAL - {"shell"}),
        ({"hide": ["skybox"]}, USUAL - {"skybox"}),
        ({"hide": ["dusk"]}, USUAL - {"skybox"}),
        ({"show": ["hull"]}, USUAL | {"hull"}),
        ({"show": ["arm"]}, USUAL),
        ({"show": ["bumper"]}, USUAL | {"pad"}),
        ({"show": ["hull"], "hide": ["arm"]}, USUAL - {"shell"} | {"hull"}),
    ],
)
def test_show_and_hide(scene, expected):
    assert shown(**scene) == expected


def test_a_world_splat_replaces_the_floor_and_the_sky(cloud):
    assert shown(splats=[Splat(cloud)]) == USUAL - {"floor", "skybox"}
    assert shown(splats=[Splat(cloud)], show=["floor", "skybox"]) == USUAL


def test_a_splat_on_a_body_replaces_that_body_alone(cloud):
    assert shown(splats=[Splat(cloud, body="arm")]) == USUAL - {"shell"}
    assert shown(splats=[Splat(cloud, body="arm")], show=["arm"]) == USUAL


def test_an_unknown_name_is_refused_with_the_nearest():
    with pytest.raises(InputError, match=r"'tabel'.*'table'"):
        shown(hide=["tabel"])


def test_a_nan_in_a_geom_is_refused_by_name():
    model = mujoco.MjModel.from_xml_string(ROOM)
    model.geom("table").size[1] = np.nan
    with pytest.raises(InputError, match=r"'table'.*NaN"):
        read(model)


def test_flexes_skins_and_the_spatial_tendons_that_mujoco_shows_are_deformables():
    model = mujoco.MjModel.from_xml_string("""
    <mujoco>
      <worldbody>
        <site name="a"/>
        <body name="arm"><joint name="hinge"/><geom size=".1"/><site name="b" pos="0 0 1"/></body>
        <flexcomp name="cloth" type="grid" count="2 2 1" spacing=".1 .1 .1" dim="2">
          <edge equality="true"/>
        </flexcomp>
      </worldbody>
      <deformable>
        <skin name="sleeve" vertex="0 0 0  1 0 0  0 1 0" face="0 1 2">
          <bone body="arm" bindpos="0 0 0" bindquat="1 0 0 0" vertid="0 1 2" vertweight="1 1 1"/>
        </skin>
      </deformable>
      <tendon>
        <spatial name="rope"><site site="a"/><site site="b"/></spatial>
        <spatial name="hidden" group="3"><site site="a"/><site site="b"/></spatial>
        <spatial name="clear" rgba="0 0 0 0"><site site="a"/><site site="b"/></spatial>
        <fixed name="coupling"><joint joint="hinge" coef="1"/></fixed>
      </tendon>
    </mujoco>""")

    def objects(**scene):
        return [each.object - model.ngeom for each in read(model, **scene).world.deformables]

    assert objects() == [0, 1, 2] and not read(model).undrawn
    assert objects(hide="tendons") == objects(hide="rope") == [0, 1]
    assert objects(show=["hidden", "coupling"], hide="cloth") == [1, 2, 3]
    assert read(mujoco.MjModel.from_xml_string(ROOM)).undrawn == ()


# Where a texture can stay in its file, it is tried both ways.
EMBEDS = (
    ['embed="true"', 'embed="false"']
    if mujoco_parses('<asset><texture embed="false" file="t.png"/></asset>')
    else [""]
)


def textured(path, embed):
    return mujoco.MjModel.from_xml_string(f"""
    <mujoco>
      <asset>
        <texture name="t" type="2d" file="{path}" {embed}/>
        <material name="m" texture="t"/>
      </asset>
      <worldbody><geom size="1" material="m"/></worldbody>
    </mujoco>""")


@pytest.mark.parametrize("embed", EMBEDS)
def test_a_texture_holds_the_pixels_of_its_file(tmp_path, embed):
    rgb = np.random.default_rng(0).integers(0, 256, (3, 5, 3), np.uint8)
    cv2.imwrite(str(tmp_path / "t.png"), rgb[..., ::-1])
    visuals = read(textured(tmp_path / "t.png", embed))
    (digest,) = assets_of(visuals.world)
    np.testing.assert_array_equal(unpack(visuals.assets[digest])["pixels"][0, ..., :3], rgb)


def test_a_missing_texture_file_is_named(tmp_path):
    # MuJoCo itself refuses the model, unless it leaves the file to be read later.
    with pytest.raises(SceneError if EMBEDS[-1] else ValueError, match=r"gone\.png"):
        read(textured(tmp_path / "gone.png", EMBEDS[-1]))


def test_an_edit_to_a_texture_gives_a_new_asset():
    model = mujoco.MjModel.from_xml_string(ROOM)
    cache = ModelAssetCache()
    first, same = (read_visual_scene(model, Scene(), cache) for _ in range(2))
    model.tex_data[0] ^= 255
    assert first.world == same.world
    assert read_visual_scene(model, Scene(), cache).assets.keys() != first.assets.keys()
