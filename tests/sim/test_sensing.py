"""What a rig sees through the whole service: mounts, optics, truth, and meshes mixed with splats."""

import cv2
import mujoco
import numpy as np
import pytest
from scipy.spatial.transform import Rotation

import tickcam
from tests.support.cards import write_card
from tests.support.gl import renderer_picture
from tests.support.sims import CART, camera, lidar, load, pinhole, rig, run
from tickcam.errors import TickcamWarning

R_BODY_OPTICAL = Rotation.from_quat((-0.5, 0.5, -0.5, 0.5))


def look(pool, model, data, **keywords):
    scene = keywords.pop("scene", None)
    with tickcam.attach(model, data, rig(**keywords), workers=pool, truth=True, scene=scene) as sensors:
        return sensors.reset()


def world(bodies):
    return load(f"<mujoco><worldbody>{bodies}</worldbody></mujoco>", np.zeros(20))


def test_every_way_to_state_a_mount_agrees_with_scipy(pool):
    turn = Rotation.from_euler("xyz", (10, 20, 30), degrees=True)
    level = Rotation.from_euler("xyz", (0, 20, 30), degrees=True)
    optical = (turn * R_BODY_OPTICAL).as_quat(scalar_first=True)
    model, data = load()
    data.qpos[0] = 0.5
    frames = look(
        pool,
        model,
        data,
        rpy=camera(rpy_deg=np.array([10, 20, 30])),
        quat=camera(quat_wxyz=2 * turn.as_quat(scalar_first=True)),
        optical=camera(quat_wxyz=optical, axes="optical"),
        aimed=camera(look_at=level.apply((3, 0, 0)) + (0.1, 0, 0)),  # noqa: RUF005
        site=camera(body=None, site="mast"),
    )
    yaw = Rotation.from_euler("z", 90, degrees=True)
    for name, frame in frames.items():
        rotation, pos = {"aimed": (level, (0.1, 0, 0)), "site": (yaw, (0, 0.1, 0.2))}.get(
            name, (turn, (0.1, 0, 0))
        )
        np.testing.assert_allclose(
            frame.T_body_sensor[:3, :3], (rotation * R_BODY_OPTICAL).as_matrix(), atol=1e-12
        )
        np.testing.assert_allclose(frame.T_body_sensor[:3, 3], pos, atol=1e-12)
        np.testing.assert_allclose(frame.truth.T_world_sensor[:3, 3], np.add(pos, (0.5, 0, 1)), atol=1e-12)


def test_discs_land_where_opencv_projects_them(pool):
    centres = np.array([(2, y, z) for y in (-0.7, 0, 0.8) for z in (-0.5, 0.1, 0.5)])
    discs = "".join(
        f'<geom type="cylinder" size=".14 1e-5" zaxis="1 0 0" pos="{x} {y} {z}"/>' for x, y, z in centres
    )
    lens = tickcam.Intrinsics(width=1280, height=960, fx=1000, fy=940, cx=601.3, cy=510.9)
    frame = look(pool, *world(discs), eye=camera(body=None, pos=(0, 0, 0), intrinsics=lens, size=(640, 480)))[
        "eye"
    ]
    K = np.array([[500, 0, 300.4], [0, 470, 255.2], [0, 0, 1]])
    expected = cv2.projectPoints(centres, R_BODY_OPTICAL.inv().as_rotvec(), np.zeros(3), K, None)[0][:, 0]
    found = [np.argwhere(frame.truth.objects == disc).mean(axis=0)[::-1] for disc in range(len(centres))]
    assert np.sqrt(np.mean(np.square(found - expected))) < 0.1


@pytest.mark.parametrize(
    "attributes",
    [
        'fovy="60"',
        'resolution="320 240" sensorsize=".004 .003" focalpixel="300 260" principalpixel="30 -20"',
        'mode="targetbody" target="arm"',
        'mode="trackcom"',
    ],
)
def test_a_camera_of_the_model_sees_what_mujoco_shows(pool, attributes):
    model, data = load(
        CART.replace("<site", f'<camera name="eye" pos=".1 .5 0" xyaxes="0 -1 0 0 0 1" {attributes}/><site')
    )
    data.qpos[:] = 0.3, 0.7
    mujoco.mj_forward(model, data)
    frame = look(pool, model, data, eye=tickcam.Camera(mjcf="eye", size=(320, 240)))["eye"]
    theirs = renderer_picture(model, data, "eye", 320, 240).astype(int)
    blade = theirs[..., 2] > theirs[..., 0] + theirs[..., 1]
    ours = frame.truth.objects == model.geom("blade").id
    np.testing.assert_allclose(np.argwhere(ours).mean(axis=0), np.argwhere(blade).mean(axis=0), atol=0.25)
    T_world_body = frame.truth.T_world_sensor @ np.linalg.inv(frame.T_body_sensor)
    np.testing.assert_allclose(T_world_body[:3, 3], data.body("cart").xpos, atol=1e-9)


def test_outputs_ranges_and_labels(pool):
    model, data = load()
    frames = look(
        pool,
        model,
        data,
        all=camera(outputs=("rgb", "depth", "range")),
        narrow=camera(near_m=2.5, far_m=3.5),
        plain=camera(outputs="rgb"),
    )
    full, narrow, plain = frames.values()
    v, u = np.mgrid[:24, :32]
    np.testing.assert_allclose(
        full.range, full.depth * np.hypot(1, np.hypot(u - 15.5, v - 11.5) / 24), rtol=1e-6
    )
    assert (full.rgb.dtype, full.depth.dtype, plain.depth, narrow.range) == (np.uint8, np.float32, None, None)
    expected = np.where(full.depth < 2.5, -np.inf, np.where(full.depth > 3.5, np.inf, full.depth))
    assert np.isneginf(expected).any() and np.isposinf(expected).any() and np.isfinite(expected).any()
    np.testing.assert_array_equal(narrow.depth, expected)
    np.testing.assert_array_equal(narrow.rgb, plain.rgb)
    np.testing.assert_array_equal(narrow.truth.labels == -1, np.isposinf(expected))
    np.testing.assert_array_equal(full.truth.labels, model.geom_bodyid[full.truth.objects])


def test_truth_comes_only_to_the_sensors_that_ask(pool):
    with tickcam.attach(
        *load(), rig(judge=camera(), policy=camera()), workers=pool, truth=["judge"]
    ) as sensors:
        frames = sensors.reset()
    assert frames["judge"].truth is not None and frames["policy"].truth is None


def test_a_mocap_body_is_seen_where_it_is_put(pool):
    model, data = world('<body name="target" mocap="true"><geom type="box" size=".1 1 1"/></body>')
    with tickcam.attach(model, data, rig(front=camera(body=None, pos=(0, 0, 0))), workers=pool) as sensors:
        sensors.reset()
        data.mocap_pos[0, 0] = 2.1
        assert run(model, data, sensors, 17)[0][2].depth[12, 16] == pytest.approx(2)


def test_a_lidar_ignores_its_housing_but_sees_an_arm_and_nothing_past_its_limit(pool):
    model, data = world(
        """<geom name="wall" type="box" pos="12.1 0 0" size=".1 3 3"/>
        <body name="base"><freejoint/><geom name="dome" size=".08"/>
          <body name="lidar"><geom name="can" type="cylinder" size=".05 .04"/></body>
          <body pos="0 .7 0"><joint/><geom name="arm" type="capsule" size=".05 .3"/></body>
        </body>"""
    )
    scans = look(pool, model, data, short=lidar(body="lidar", near_m=0, far_m=10), long=lidar(body="lidar"))
    assert set(scans["short"].truth.objects) == {model.geom("arm").id}
    assert set(scans["long"].truth.objects) == {model.geom("arm").id, model.geom("wall").id}
    points = scans["long"].points
    rings = scans["long"].ring
    elevations = np.degrees(np.arcsin(points[:, 2] / np.linalg.norm(points, axis=1)))
    np.testing.assert_allclose(elevations, -15 + 2.0 * rings, atol=1e-3)


@pytest.mark.parametrize("order", [1, -1])
def test_two_splats_and_a_mesh_hide_each_other_from_both_sides(pool, tmp_path, order):
    model, data = world('<geom name="board" type="box" size=".01 .4 .4" pos="0 0 0" rgba="0 1 0 1"/>')
    splats = [
        tickcam.Splat(write_card(tmp_path / "red.ply", (1, 0, 0)), pos=(-0.5, 0.3, 0)),
        tickcam.Splat(write_card(tmp_path / "blue.ply", (0, 0, 1)), pos=(0.5, -0.3, 0)),
    ]
    sensors = {}
    for side, x in (("west", -3), ("east", 3)):
        mount = {"body": None, "pos": (x, 0, 0), "look_at": (0, 0, 0)}
        sensors |= {side: camera(**mount, intrinsics=pinhole(121, 61, 250)), f"{side} lidar": lidar(**mount)}
    samples = look(pool, model, data, scene=tickcam.Scene(splats=splats[::order]), **sensors)
    red, blue = (1, 2)[::order]
    for side, near, far in (("west", (red, 0), (blue, 2)), ("east", (blue, 2), (red, 0))):
        frame = samples[side]
        scan = samples[f"{side} lidar"]
        for column, (object, channel), depth in ((40, near, 2.5), (80, (0, 1), 2.99), (99, far, 3.5)):
            assert (frame.truth.objects[30, column], frame.rgb[30, column].argmax()) == (object, channel)
            assert frame.depth[30, column] == pytest.approx(depth, abs=1e-3)
            ray = np.argmin(
                np.abs(scan.points[:, 1:] / scan.points[:, :1] - ((60 - column) / 250, 0)).sum(axis=1)
            )
            assert (scan.truth.objects[ray], scan.points[ray, 0]) == (object, pytest.approx(depth, abs=1e-3))


def test_glass_tints_the_splats_behind_it_and_not_those_before(pool, tmp_path):
    model, data = load(
        """<mujoco><visual><headlight active="0"/></visual>
        <asset><material name="m" emission="1" rgba="0 1 0 .4"/></asset>
        <worldbody><geom type="box" size=".001 2 2" pos="2 0 0" material="m"/>
        </worldbody></mujoco>"""
    )
    red = write_card(tmp_path / "red.ply", (1, 0, 0))
    scene = tickcam.Scene(
        splats=[tickcam.Splat(red, pos=(1.5, 0.5, 0)), tickcam.Splat(red, pos=(2.5, -0.5, 0))]
    )
    eye = camera(body=None, pos=(0, 0, 0), intrinsics=pinhole(101, 51, 100))
    frame = look(pool, model, data, scene=scene, eye=eye)["eye"]
    # As in MuJoCo, an alpha of 0.4 covers 1 - 0.6^2.
    np.testing.assert_allclose(frame.rgb[25, [17, 70, 95]], [(255, 0, 0), (92, 163, 0), (0, 163, 0)], atol=2)
    np.testing.assert_allclose(frame.depth[25, [17, 70, 95]], (1.5, 2, 2), atol=2e-3)


@pytest.mark.parametrize(("up", "expected"), [("+z", (0, 0.4, 0)), ("+y", (0, 0, 0.4)), ("-y", (0, 0, -0.4))])
def test_a_splat_rides_on_its_body_and_replaces_its_geoms(pool, tmp_path, up, expected):
    path = write_card(tmp_path / "card.ply", (1, 1, 1), half_size=0.1, y=0.2)
    model, data = world(
        '<body name="box" pos="2 0 0"><joint type="slide" axis="1 0 0"/><geom size="1"/></body>'
    )
    data.qpos[0] = 1
    scene = tickcam.Scene(splats=[tickcam.Splat(path, body="box", up=up, scale=2, pos=(0.5, 0, 0))])
    eye = camera(body=None, pos=(0, 0, 0), intrinsics=pinhole(201, 201, 350))
    frame = look(pool, model, data, scene=scene, eye=eye)["eye"]
    assert set(frame.truth.objects.ravel()) == {-1, model.ngeom} and frame.truth.labels.max() == 1
    row, column = np.argwhere(frame.truth.labels == 1).mean(axis=0)
    np.testing.assert_allclose(
        (np.nanmin(frame.depth) - 3.5, (100 - column) / 100, (100 - row) / 100), expected, atol=0.01
    )


def test_what_cannot_be_drawn_is_named_in_one_warning(pool):
    model, data = load(CART.replace("</worldbody>", '<light name="sky" type="image"/></worldbody>'))
    with pytest.warns(TickcamWarning) as caught, tickcam.attach(model, data, rig(), workers=pool) as sensors:
        sensors.reset()
        sensors.refresh()
    (warning,) = caught
    assert "sun" not in str(warning.message) and "light 'sky'" in str(warning.message)
