"""Which parts of a model a camera shows, and where: groups, sites, tendons, `znear` and edited poses."""

import mujoco
import numpy as np
import pytest
from scipy.spatial.transform import Rotation

import tickcam
from tests.support.cards import write_card
from tests.support.gl import renderer_picture
from tests.support.sims import camera, lidar, load, rig

EYE = tickcam.Camera(mjcf="eye", size=(160, 120))
SHELF = """<mujoco><statistic extent="2"/><worldbody>
<camera name="eye" pos="0 -2 0" xyaxes="1 0 0 0 0 1"/>
<geom name="g0" size=".12" pos="-.8 0 .3" rgba="1 0 0 1"/>
<geom name="g1" size=".12" pos="-.4 0 .3" rgba="0 1 0 1" group="1"/>
<geom name="g2" size=".12" pos="0 0 .3" rgba="0 0 1 1" group="2"/>
<geom name="g3" size=".12" pos=".4 0 .3" rgba="1 1 0 1" group="3"/>
<geom name="g9" size=".12" pos=".8 0 .3" rgba="1 0 1 1" group="9"/>
<body name="goal" pos="0 0 -.3">
  <site name="s0" type="box" size=".1 .1 .15" pos="-.5 0 0" euler="0 30 0" rgba="0 1 1 1"/>
  <site name="s2" type="capsule" size=".1 .1" rgba="1 .5 0 1" group="2"/>
  <site name="s4" size=".15" pos=".5 0 0" rgba="1 1 1 1" group="4"/>
</body></worldbody></mujoco>"""
PULLEY = """<mujoco><statistic extent="2"/><worldbody>
<camera name="eye" pos="0 -2 0" xyaxes="1 0 0 0 0 1"/>
<geom name="drum" type="cylinder" size=".2 .1" pos="0 0 .3" euler="90 0 0" group="3"/>
<site name="over" pos="0 0 .6"/><site name="left" pos="-.8 0 0"/>
<site name="a" pos="-.8 0 -.3"/><site name="b" pos=".8 0 -.3"/>
<body name="load" pos=".6 0 0"><joint type="slide"/><geom size=".01" group="3"/><site name="hook"/></body>
</worldbody><tendon>
<spatial name="taut" width=".04" rgba="1 0 0 1">
  <site site="hook"/><geom geom="drum" sidesite="over"/><site site="left"/></spatial>
<spatial name="slack" width=".04" rgba="0 1 0 1" range="0 1.8"><site site="a"/><site site="b"/></spatial>
</tendon></mujoco>"""


def sense(pool, model, data, scene=None, **sensors):
    with tickcam.attach(model, data, rig(**sensors), scene=scene, workers=pool, truth=True) as own:
        return own.reset()


def overlap(frame, theirs):
    ours = frame.truth.objects >= 0
    lit = theirs.any(axis=2)
    return (ours & lit).sum() / (ours | lit).sum()


@pytest.mark.parametrize(
    ("scene", "groups", "sites"),
    [
        ({}, (0, 1, 2), ()),
        ({"groups": [1, 3]}, (1, 3), ()),
        ({"groups": np.array([5]), "sites": True}, (5,), (0, 1, 2)),
        ({"groups": (), "sites": [2, 4]}, (), (2, 4)),
        ({"groups": 1, "sites": "s4"}, (1,), (4,)),
        ({"groups": [1], "sites": True, "hide": "s0", "show": ["s4", "g0"]}, (0, 1), (2, 4)),
        ({"sites": True, "hide": "goal"}, (0, 1, 2), ()),
    ],
)
def test_groups_and_sites_are_those_of_mujocos_options(pool, scene, groups, sites):
    model, data = load(SHELF)
    frame = sense(pool, model, data, tickcam.Scene(**scene), eye=EYE)["eye"]
    theirs = renderer_picture(model, data, "eye", 160, 120, groups=groups, sites=sites)
    assert overlap(frame, theirs) > 0.95
    assert np.median(np.abs(frame.rgb.astype(int) - theirs)[frame.truth.objects >= 0].max(axis=1)) < 6


def test_a_site_has_its_body_as_its_label_and_stops_no_lidar_ray(pool):
    model, data = load(SHELF)
    ring = lidar(body=None, pos=(0, -2, 0), preset="velodyne-vlp16")
    marked = sense(pool, model, data, tickcam.Scene(sites=True), eye=EYE, ring=ring)
    truth = marked["eye"].truth
    assert set(truth.objects[truth.labels == model.body("goal").id]) == {model.ngeom, model.ngeom + 1}
    np.testing.assert_array_equal(marked["ring"].points, sense(pool, model, data, ring=ring)["ring"].points)


@pytest.mark.parametrize("scene", [{"groups": [6]}, {"groups": "1"}, {"groups": True}, {"sites": [1.5]}])
def test_a_group_that_mujoco_lacks_is_refused(scene):
    with pytest.raises(tickcam.TickcamError, match="group numbers from 0 to 5"):
        tickcam.Scene(**scene)


def test_tendons_wrap_sag_and_follow_their_sites_as_in_mujoco(pool):
    model, data = load(PULLEY)
    with tickcam.attach(model, data, rig(eye=EYE), workers=pool, truth=True) as sensors:
        first = sensors.reset()["eye"]
        data.qpos[0] = 0.25
        frame = sensors.capture()["eye"]
    theirs = renderer_picture(model, data, "eye", 160, 120)
    assert overlap(frame, theirs) > 0.9 > overlap(first, theirs)
    taut, slack = (frame.truth.objects == model.ngeom + n for n in range(2))
    assert np.median(np.abs(frame.rgb.astype(int) - theirs)[taut | slack].max(axis=1)) < 8
    assert set(frame.truth.labels[taut]) == {model.body("load").id}
    assert frame.depth[slack].min() == pytest.approx(2 - 0.04, abs=0.002)


@pytest.mark.parametrize(("extent", "depth_m"), [(3, 2), (1, -np.inf)])
def test_an_mjcf_camera_sees_through_what_is_nearer_than_znear(pool, extent, depth_m):
    model, data = load(f"""<mujoco><statistic extent="{extent}"/>
        <visual><headlight specular="0 0 0"/></visual><worldbody><camera name="eye" pos="0 0 2"/>
        <geom type="box" size=".05 .05 .001" pos="0 0 1.98" rgba="0 0 1 1"/>
        <geom type="plane" size="3 3 1" rgba="1 0 0 1"/></worldbody></mujoco>""")
    frame = sense(pool, model, data, eye=EYE)["eye"]
    np.testing.assert_allclose(frame.depth, depth_m, rtol=1e-6)
    assert np.abs(frame.rgb.astype(int) - renderer_picture(model, data, "eye", 160, 120)).mean() < 3


def test_znear_clips_splats_too(pool, tmp_path):
    model, data = load("""<mujoco><statistic extent="30"/><worldbody>
        <camera name="eye" xyaxes="0 -1 0 0 0 1"/></worldbody></mujoco>""")
    card = write_card(tmp_path / "card.ply", (1, 1, 1))
    scene = tickcam.Scene(splats=[tickcam.Splat(card, pos=(x, 0, 0)) for x in (0.2, 0.4)])
    assert sense(pool, model, data, scene, eye=EYE)["eye"].depth[60, 80] == pytest.approx(0.4, abs=1e-3)


def test_an_offset_moves_an_mjcf_camera_in_its_own_frame(pool):
    model, data = load(SHELF)
    frames = sense(
        pool,
        model,
        data,
        mount=tickcam.Camera(mjcf="eye", size=(32, 24), pos=(0.5, 0.1, 0.2), rpy_deg=(0, 10, 0)),
        optical=tickcam.Camera(
            mjcf="eye", size=(32, 24), pos=(-0.1, -0.2, 0.5), rpy_deg=(-10, 0, 0), axes="optical"
        ),
        aimed=tickcam.Camera(mjcf="eye", size=(32, 24), pos=(0.5, 0.1, 0.2), look_at=(1.5, 0.1, 0.0236730)),
    )
    # The model's camera looks along +y. Forward, left and up are +y, -x and +z.
    R_world_optical = Rotation.from_euler("x", -100, degrees=True).as_matrix()
    for frame in frames.values():
        np.testing.assert_allclose(frame.truth.T_world_sensor[:3, 3], (-0.1, -1.5, 0.2), atol=1e-12)
        np.testing.assert_allclose(frame.truth.T_world_sensor[:3, :3], R_world_optical, atol=1e-6)


@pytest.mark.parametrize(
    "attributes", ["", 'pos="0 0 .01"', 'euler="0 0 20"', 'pos="0 0 .01" euler="0 0 20"']
)
@pytest.mark.parametrize("others", ["", '<geom size=".01" pos="0 0 3" euler="9 9 9" mass="5"/>'])
def test_a_geom_whose_pose_was_edited_is_where_the_physics_has_it(pool, attributes, others):
    model, data = load(f"""<mujoco><worldbody><body pos="2 0 0">
        <geom type="box" size=".2 .3 .4" {attributes}/>{others}</body></worldbody></mujoco>""")
    model.geom_pos[0] = (-0.5, 0, 0)
    model.geom_quat[0] = (0.8, 0, 0, 0.6)
    mujoco.mj_forward(model, data)
    ray = mujoco.mju_rayGeom(
        data.geom_xpos[0],
        data.geom_xmat[0],
        model.geom_size[0],
        np.zeros(3),
        np.eye(3)[0],
        model.geom_type[0],
    )
    lens = tickcam.Intrinsics(width=33, height=25, fx=30, fy=30, cx=16, cy=12)
    frame = sense(pool, model, data, front=camera(body=None, pos=(0, 0, 0), intrinsics=lens))["front"]
    assert frame.depth[12, 16] == pytest.approx(ray, abs=1e-5)
