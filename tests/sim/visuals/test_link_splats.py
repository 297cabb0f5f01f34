import mujoco
import numpy as np
import pytest
import trimesh

import tickcam
from tests.support import sims
from tests.support.cards import write_card
from tests.support.splat_files import ply_bytes
from tests.support.worlds import data_path, posed_model
from tickcam import Splat, TickcamError
from tickcam.errors import TickcamWarning
from tickcam.geometry import transforms


def eye(pos, target, focal):
    quat = transforms.quat_from_rotation(transforms.rotation_facing(np.subtract(target, pos)))
    return tickcam.Camera(body="world", pos=pos, quat_wxyz=quat, intrinsics=sims.pinhole(320, 240, focal))


def frames_of(model, camera, scene, states):
    data = mujoco.MjData(model)
    with tickcam.attach(model, data, sims.rig(front=camera), scene=scene, workers=0, truth=True) as sensors:
        for qpos in states:
            data.qpos[:] = qpos
            yield sensors.reset()["front"]


def overlap(one, other):
    one = one.truth.labels > 0
    other = other.truth.labels > 0
    assert one.sum() > 2000
    return (one & other).sum() / (one | other).sum()


def test_files_bind_to_the_bodies_that_they_are_named_after(tmp_path):
    model, _ = sims.load()
    write_card(tmp_path / "wheel.ply", (1, 0, 0))
    with pytest.raises(TickcamError, match=r"wheel.ply.*named after a body.*'cart'"):
        posed_model(model, scene=tmp_path)
    write_card(tmp_path / "arm.compressed.ply", (1, 0, 0))
    write_card(tmp_path / "cart.PLY", (0, 1, 0))
    (tmp_path / "README.md").touch()
    with pytest.warns(TickcamWarning, match=r"not drawn.*wheel.ply"):
        world = posed_model(model, scene=Splat(tmp_path, scale=2)).world
    assert [(model.body(each.entity).name, each.scale) for each in world.splats] == [("arm", 2), ("cart", 2)]
    assert {geom.entity for geom in world.geoms} == {0}
    with pytest.raises(TickcamError, match="Drop body="):
        posed_model(model, scene=Splat(tmp_path, body="cart"))
    write_card(tmp_path / "arm.ply", (1, 0, 0))
    with pytest.raises(TickcamError, match="both for body 'arm'"):
        posed_model(model, scene=tmp_path)


def go2_pairs():
    model = mujoco.MjModel.from_xml_path(str(data_path("robots/unitree_go2/go2.xml")))
    states = [
        model.key("home").qpos,
        [0, 0, 0.3, 0.9, 0, -0.3, 0.3, *[0.3, 0.2, -1.0, -0.3, 1.4, -2.4] * 2],
        [0, 0, 0.25, 0.5, 0.8, 0, -0.3, *[0.6, -0.6, -1.2] * 2, *[-0.4, 1.8, -0.9] * 2],
    ]
    camera = eye((0.7, -0.9, 0.6), (0, 0, 0.24), 380)
    scenes = None, data_path("link_splats/go2")
    return zip(*(list(frames_of(model, camera, scene, states)) for scene in scenes), strict=True), model


def test_the_go2_has_one_silhouette_from_splats_and_from_meshes():
    pairs, model = go2_pairs()
    for meshes, splats in pairs:
        assert set(np.unique(splats.truth.objects)) <= {-1, *range(model.ngeom, model.ngeom + 13)}
        assert overlap(meshes, splats) >= 0.9


def test_an_off_centre_mesh_and_its_splat_twin_share_a_silhouette(tmp_path):
    """MuJoCo moves a mesh to its centre of mass and principal axes; the splat stays in the file's."""
    wedge = trimesh.convex.convex_hull([(0.2, 0.1, 0), (0.7, 0.3, 0.1), (0.3, 0.4, 0), (0.25, 0.15, 0.35)])
    points, _ = trimesh.sample.sample_surface(wedge, 40_000, seed=0)
    values = dict(zip("xyz", points.T, strict=True)) | {"opacity": 9, "rot_0": 1}
    values |= dict.fromkeys(["rot_1", "rot_2", "rot_3", "f_dc_0", "f_dc_1", "f_dc_2"], 0)
    values |= {f"scale_{n}": np.log(7e-4) for n in range(3)}
    columns = {name: np.full(len(points), value, "f4") for name, value in values.items()}
    (tmp_path / "part.ply").write_bytes(ply_bytes({"vertex": columns}))
    model = mujoco.MjModel.from_xml_string(f"""
    <mujoco>
      <asset><mesh name="wedge" vertex="{" ".join(map(str, wedge.vertices.flat))}"/></asset>
      <worldbody><body name="part"><freejoint/><geom type="mesh" mesh="wedge"/></body></worldbody>
    </mujoco>""")
    assert np.linalg.norm(model.geom_pos[0]) > 0.3 and abs(model.geom_quat[0, 0]) < 0.95
    states = [[0, 0, 0, 1, 0, 0, 0], [0.1, 0, 0, 0.9, 0.2, -0.1, 0.3]]
    camera = eye((0.4, -0.7, 0.5), (0.35, 0.25, 0.15), 450)
    for pair in zip(
        *(list(frames_of(model, camera, scene, states)) for scene in (None, tmp_path)), strict=True
    ):
        assert overlap(*pair) >= 0.93
