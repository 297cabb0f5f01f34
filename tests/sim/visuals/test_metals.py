"""Which materials of a model or a glTF file count as metal, and how rough they are."""

import mujoco
import numpy as np
import pytest
import trimesh
from PIL import Image

from tests.support.packages import poster
from tests.support.worlds import data_path, posed_model
from tickcam.sim.model.mesh_files import read_mesh_file

MATTE = (0, 1)
# Blinn-Phong's exponent n matches a lobe of alpha^2 = 2 / (n + 2), and alpha is the roughness squared.
SATIN = (2 / 66) ** 0.25
TEXTURE = '<texture name="t" type="2d" builtin="flat" rgb1=".2 .4 .8" rgb2=".2 .4 .8" width="8" height="8"/>'


@pytest.mark.parametrize(
    ("name", "fields", "layers", "expected"),
    [
        ("m", "", "", MATTE),
        ("m", 'metallic=".75" roughness=".25"', "", (0.75, 0.25)),
        ("m", 'metallic="7" roughness="0"', "", (1, 0)),
        ("m", 'metallic="1"', "", (1, SATIN)),
        ("m", 'metallic="1" shininess="1"', "", (1, (2 / 130) ** 0.25)),
        ("m", 'roughness=".1"', "", MATTE),
        ("m", 'specular="1" shininess="1" reflectance=".5"', "", MATTE),
        ("m", 'reflectance=".75"', "", (0.75, SATIN)),
        ("m", 'reflectance=".75" texture="t"', "", MATTE),
        ("metal", "", "", (1, SATIN)),
        ("r0/BrushedSteel_2", 'roughness=".25"', "", (1, 0.25)),
        ("metal", 'metallic="0"', "", MATTE),
        ("steel/nonmetal", "", "", MATTE),
        ("m", "", '<layer role="orm" texture="t"/>', (0.8, 0.4)),
        ("m", 'metallic=".5" roughness=".5"', '<layer role="metallic" texture="t"/>', (0.1, 0.5)),
    ],
)
def test_a_models_material(name, fields, layers, expected):
    model = mujoco.MjModel.from_xml_string(
        f"""<mujoco><asset>{TEXTURE}<material name="{name}" {fields}>{layers}</material></asset>
        <worldbody><geom size="1" material="{name}"/></worldbody></mujoco>"""
    )
    (material,) = posed_model(model).world.materials
    assert (material.metallic, material.roughness) == pytest.approx(expected, abs=0.005)


def test_of_the_go2_only_the_bare_metal_is_metal():
    model = mujoco.MjModel.from_xml_path(str(data_path("robots/unitree_go2/scene.xml")))
    world = posed_model(model).world
    metals = {geom.object for geom in world.geoms if world.materials[geom.material].metallic}
    assert metals == set(np.flatnonzero(model.geom_matid == model.material("metal").id)) != set()


@pytest.mark.parametrize(
    ("is_textured", "fields", "expected"),
    [
        (True, {"metallicFactor": 0.75, "roughnessFactor": 0.25}, (0.75, 0.25)),
        (False, {"roughnessFactor": 0.125}, (1, 0.125)),
        (False, {}, (1, 1)),
        (True, {"roughnessFactor": 0.125}, MATTE),  # A scan.
        (True, {"metallicRoughnessTexture": Image.new("RGB", (4, 4), (255, 102, 51))}, (0.2, 0.4)),
    ],
)
def test_a_gltf_material(tmp_path, is_textured, fields, expected):
    mesh = poster(**fields)
    if not is_textured:
        mesh.visual.material = trimesh.visual.material.PBRMaterial(
            baseColorFactor=(255, 200, 0, 255), **fields
        )
    mesh.export(tmp_path / "part.glb")
    (part,) = read_mesh_file(tmp_path / "part.glb", np.eye(4)).parts
    assert (part.material.metallic, part.material.roughness) == pytest.approx(expected)
