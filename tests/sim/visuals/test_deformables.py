"""Flexes and skins are drawn, and seen by lidar, in the shape that they have at the stamp."""

import copy

import mujoco
import numpy as np
import pytest

import tickcam
from tests.support.gl import renderer_picture
from tests.support.sims import camera, lidar, load, rig, run

WORLD = """<mujoco><option timestep="0.001"/><statistic extent="2"/>
<asset><texture name="t" type="2d" builtin="checker" width="64" height="64" rgb1="1 .2 .2" rgb2="1 1 .2"/>
<material name="m" texture="t"/>{assets}</asset>
<worldbody><camera name="eye" pos="-1.6 -.5 .3" xyaxes=".3 -1 0 .15 0 1"/>{bodies}</worldbody></mujoco>"""
FLEX = '<flexcomp name="thing" type="grid" mass="1" {}><edge equality="true"/><pin id="{}"/></flexcomp>'
FLEXES = {
    "cloth": FLEX.format(
        'dim="2" count="6 6 1" spacing=".15 .15 .1" radius=".01" euler="0 50 0" material="m"', "0 5"
    ),
    "block": FLEX.format('dim="3" count="3 3 3" spacing=".2 .2 .2" radius=".001" rgba=".2 .9 .3 1"', "2"),
    "rope": FLEX.format(
        'dim="1" count="8 1 1" spacing=".1 .1 .1" radius=".05" euler="0 0 90" rgba="0 .5 1 1"', "0"
    ),
}
# A sheet whose left edge is held by the world, and whose right edge rides on a slide.
SKIN = """<skin name="thing" rgba=".9 .5 .1 1"
vertex="0 .5 -.4  0 -.5 -.4  0 -.5 .4  0 .5 .4" face="0 1 2  0 2 3">
<bone body="post" bindpos="0 0 0" bindquat="1 0 0 0" vertid="0 3" vertweight="1 1"/>
<bone body="slide" bindpos="0 0 0" bindquat="1 0 0 0" vertid="1 2" vertweight="1 1"/></skin>"""
BONES = """<body name="post"/>
<body name="slide"><joint type="slide" axis="1 0 0"/><geom size=".01" group="3"/></body>"""
SENSORS = rig(
    eye=tickcam.Camera(mjcf="eye", size=(160, 120), rate_hz=5),
    top=lidar(body=None, pos=(-1.5, 0, -0.1), rate_hz=5),
)


def sense(pool, assets, bodies, qvel, scene=None):
    model, data = load(WORLD.format(assets=assets, bodies=bodies), np.full(999, qvel))
    with tickcam.attach(model, data, SENSORS, workers=pool, truth=True, scene=scene) as sensors:
        first = sensors.reset()["eye"]
        frame, scan = (sample for *_, sample in run(model, data, sensors, 200))
    data = copy.copy(data)
    mujoco.mj_forward(model, data)
    assert scene or np.mean(first.truth.objects != frame.truth.objects) > 0.005, "it has moved"
    return model, data, frame, scan


def assert_looks_as_in_mujoco(model, data, frame):
    theirs = renderer_picture(model, data, "eye", 160, 120)
    ours = frame.truth.objects == model.ngeom
    assert ours.sum() > 300 and (ours & theirs.any(axis=2)).sum() / (ours | theirs.any(axis=2)).sum() > 0.95
    assert np.median(np.abs(frame.rgb[ours].astype(int) - theirs[ours]).max(axis=1)) < 6


def rigid_twin(model, data):
    """Return a model and data whose geoms have the flex's present shape."""
    spec = mujoco.MjSpec()
    vertices = data.flexvert_xpos
    if model.flex_dim[0] == 1:
        for ends in vertices[model.flex_edge]:
            size = (model.flex_radius[0], 0, 0)
            spec.worldbody.add_geom(type=mujoco.mjtGeom.mjGEOM_CAPSULE, size=size, fromto=ends.ravel())
    else:
        faces = model.flex_elem if model.flex_dim[0] == 2 else model.flex_shell
        shell = mujoco.mjtMeshInertia.mjMESH_INERTIA_SHELL
        spec.add_mesh(name="m", uservert=vertices.ravel().tolist(), userface=faces.tolist(), inertia=shell)
        spec.worldbody.add_geom(type=mujoco.mjtGeom.mjGEOM_MESH, meshname="m", contype=0, conaffinity=0)
    twin = spec.compile()
    posed = mujoco.MjData(twin)
    mujoco.mj_forward(twin, posed)
    return twin, posed


@pytest.mark.parametrize("kind", FLEXES)
def test_a_falling_flex(pool, kind):
    model, data, frame, scan = sense(pool, "", FLEXES[kind], 0)
    assert_looks_as_in_mujoco(model, data, frame)
    ranges = np.linalg.norm(scan.points, axis=1)
    origin = np.array([-1.5, 0, -0.1])
    rays = (scan.points / ranges[:, None]).astype(float)
    # The bare triangles of a sheet or a solid, and the capsules of a rope; we add the radius to the former.
    rigid = rigid_twin(model, data)
    expected = np.array(
        [mujoco.mj_ray(*rigid, origin, ray, None, 1, -1, np.zeros(1, np.int32)) for ray in rays]
    )
    assert len(ranges) > 30 and set(scan.truth.objects) == {model.ngeom}
    assert np.median(np.abs(ranges - expected)) < (0.003 if kind != "cloth" else 0.015)


def test_a_stretching_skin(pool):
    model, data, frame, scan = sense(pool, SKIN, BONES, 3)
    assert_looks_as_in_mujoco(model, data, frame)
    x, y, _ = (scan.points + np.array([-1.5, 0, 0])).T
    np.testing.assert_allclose(x, 0.6 * (0.5 - y), atol=1e-4)
    assert len(x) > 1000 and set(scan.truth.labels) == {model.body("post").id}


def test_a_flex_can_be_hidden_by_name(pool):
    *_, frame, scan = sense(pool, "", FLEXES["cloth"], 0, tickcam.Scene(hide=["thing"]))
    assert not frame.rgb.any() and not len(scan.points)


def test_a_skins_shadow_follows_its_shape(pool):
    floor = '<light directional="true" dir="0 0 -1"/><geom type="plane" size="3 3 1" pos="0 0 -1"/>'
    model, data = load(
        WORLD.format(assets=SKIN.replace("0 -.5 .4  0 .5 .4", ".3 -.5 .4  .3 .5 .4"), bodies=floor + BONES),
        [0],
    )
    with tickcam.attach(
        model, data, rig(eye=camera(body=None, pos=(0, 0, -0.5), look_at=(0, 0, -1))), workers=pool
    ) as sensors:
        edges = []
        for x in (0, 0.3):
            data.qpos[0] = x
            red = sensors.capture()["eye"].rgb[..., 0]
            edges.append(np.argmax(np.diff(red[:, 16].astype(int))))
    # On the sheet's middle line the shadow's edge moves by half the slide: 0.15 m at 48 pixels a metre.
    assert edges[0] - edges[1] == pytest.approx(7.2, abs=1.5)
