"""What cameras measure of splats, through `attach` and `Batch`: the surface, and not the Gaussians' fog."""

import mujoco
import numpy as np
import pytest
from scipy import ndimage
from scipy.spatial.transform import Rotation

import tickcam
from tests.support.sims import pinhole
from tests.support.splat_scenes import foggy_slab, joined, plain_cloud, sheet
from tests.support.worlds import data_path
from tickcam.calib.lens import lens_of
from tickcam.geometry import transforms
from tickcam.scene.formats.ply import write_ply
from tickcam.scene.gaussians import Gaussians

LAB = "scenes/lab/background_085.ply"
LAB_TABLE_POS = (-0.3, -0.1, -0.91)  # Puts a table's top at about z = 0.
HEADLIGHT = '<visual><headlight ambient="1 1 1" diffuse="0 0 0" specular="0 0 0"/></visual>'


def model_of(body=""):
    return mujoco.MjModel.from_xml_string(f"<mujoco>{HEADLIGHT}<worldbody>{body}</worldbody></mujoco>")


def written(path, cloud):
    write_ply(path, Gaussians(**{name: np.array(array, np.float32) for name, array in cloud.items()}))
    return path


def aimed(eye, target, intrinsics, **fields):
    return tickcam.Camera(
        pos=tuple(eye), look_at=tuple(target), intrinsics=intrinsics, rate_hz=None, **fields
    )


def capture(cameras, scene, body="", lidars=None):
    model = model_of(body)
    rig = tickcam.Rig(cameras=cameras, lidars=lidars or {})
    with tickcam.attach(model, mujoco.MjData(model), rig, scene=scene, workers=0, truth=True) as sensors:
        return sensors.reset()


def world_rays(camera):
    """Return each pixel's ray in the world, scaled to a depth of 1."""
    rows, columns = np.indices((camera.intrinsics.height, camera.intrinsics.width))
    rays = lens_of(camera.intrinsics).unproject(
        np.column_stack([columns.ravel(), rows.ravel()]).astype(float)
    )
    R_world_camera = (
        transforms.rotation_facing(np.subtract(camera.look_at, camera.pos)) @ transforms.R_MOUNT_OPTICAL
    )
    return (rays / rays[:, 2:] @ R_world_camera.T).reshape(*rows.shape, 3)


def points_over(camera, frame, z_m, low, high):
    """Return the (rows, columns, 3) points that a frame shows, and which rays cross a level rectangle."""
    rays = world_rays(camera)
    depths = (z_m - camera.pos[2]) / rays[..., 2:]
    crossings = (camera.pos + depths * rays)[..., :2]
    is_over = ((depths > 0) & (low < crossings) & (crossings < high)).all(axis=2)
    return camera.pos + rays * np.minimum(frame.depth, 1e3)[..., None], is_over


def around(center, radius_m, heights_m, count):
    angles = np.linspace(0, 2 * np.pi, count, endpoint=False)
    return [
        np.add(center, (radius_m * np.cos(a), radius_m * np.sin(a), z)) for a in angles for z in heights_m
    ]


@pytest.fixture(scope="module")
def slab(tmp_path_factory):
    return written(tmp_path_factory.mktemp("slab") / "slab.ply", foggy_slab())


@pytest.fixture(scope="module")
def slab_z_m(slab):
    """The height of the slab's surface, by lidar."""
    down = tickcam.Lidar(pos=(0, 0, 1), rpy_deg=(0, 90, 0), rate_hz=None, pattern=NARROW_FAN)
    return 1 - float(np.median(capture({}, slab, lidars={"down": down})["down"].points[:, 0]))


NARROW_FAN = tickcam.LidarGrid(columns=9, azimuth_span_deg=(-10, 10))


def test_the_labs_table_is_one_plane_from_every_side():
    eyes = around((0.45, 0, 0), 0.35, (0.15, 0.3, 0.7), 8)
    cameras = {f"c{n}": aimed(eye, (0.45, 0, 0), pinhole(160, 120)) for n, eye in enumerate(eyes)}
    cameras |= {f"large{n}": aimed(eye, (0.45, 0, 0), pinhole(640, 480)) for n, eye in enumerate(eyes[::6])}
    frames = capture(cameras, tickcam.Splat(data_path(LAB), pos=LAB_TABLE_POS))
    seen = []
    for name, camera in cameras.items():
        points, is_over = points_over(camera, frames[name], 0, (0, -0.45), (0.9, 0.45))
        assert is_over.mean() > 0.3
        seen.append(points[is_over])
    # The capture is not level, so one plane is fitted to all the views together.
    sparse = np.vstack([points[::50] for points in seen])
    x, y, z = sparse[abs(sparse[:, 2]) < 0.05].T
    *slopes, height_m = np.linalg.lstsq(np.column_stack([x, y, np.ones_like(x)]), z, rcond=None)[0]
    assert abs(height_m + np.dot(slopes, (0.45, 0))) < 0.03
    for points in seen:
        low, high = np.percentile(points[:, 2] - points[:, :2] @ slopes - height_m, (5, 95))
        assert -0.0025 < low < high < 0.0025


def test_a_cube_on_the_labs_table_keeps_its_mask_and_its_color():
    cube = '<geom type="box" size=".02 .02 .02" pos=".45 .12 .02" rgba="1 0 0 1"/>'
    eyes = [(0.75, 0.25, 0.22), *around((0.45, 0.12, 0), 0.3, (0.15, 0.4), 6)]
    cameras = {
        f"c{n}_{size}": aimed(eye, (0.45, 0.1, 0), pinhole(size, size, size))
        for n, eye in enumerate(eyes)
        for size in (84, 336)
    }
    bare = capture(cameras, None, cube)
    frames = capture(cameras, tickcam.Splat(data_path(LAB), pos=LAB_TABLE_POS), cube)
    for name, frame in frames.items():
        is_cube = bare[name].truth.objects == 0
        assert (frame.truth.objects[is_cube] == 0).mean() >= 0.97
        # The table is near white, so a veil would add green.
        assert frame.rgb[ndimage.binary_erosion(is_cube), 1].mean() < 8


def test_low_views_of_the_lab_agree_with_lidar_and_with_themselves_after_a_turn(tmp_path):
    rng = np.random.default_rng(0)
    intrinsics = pinhole(320, 240, 230)
    rows, columns = rng.integers((240, 320), size=(1500, 2)).T
    rays = lens_of(intrinsics).unproject(np.column_stack([columns, rows]).astype(float))
    forward, left, up = (rays @ transforms.R_MOUNT_OPTICAL.T).T
    np.save(tmp_path / "rays.npy", np.column_stack([np.arctan2(left, forward), np.arcsin(up)]))
    camera = {"body": "head", "intrinsics": intrinsics, "outputs": ("range",), "rate_hz": None}
    lidar = tickcam.Lidar(
        body="head", pattern=tmp_path / "rays.npy", angle_unit="rad", near_m=0.05, rate_hz=None
    )
    cameras = {"ahead": tickcam.Camera(**camera), "turned": tickcam.Camera(rpy_deg=(0, 0, 20), **camera)}
    turned_rays = Rotation.from_euler("z", -20, degrees=True).apply(np.column_stack([forward, left, up]))
    turned_pixels = lens_of(intrinsics).project(turned_rays @ transforms.R_MOUNT_OPTICAL)

    model = model_of('<body name="head" mocap="true"/>')
    data = mujoco.MjData(model)
    rig = tickcam.Rig(cameras=cameras, lidars={"lidar": lidar})
    with tickcam.attach(model, data, rig, scene=data_path(LAB), workers=0) as sensors:
        for _ in range(40):
            data.mocap_pos[0] = *rng.uniform((-4, -2), (0, 1)), 0.46  # The floor is near 0.16.
            data.mocap_quat[0] = Rotation.from_euler("z", rng.uniform(0, 2 * np.pi)).as_quat(
                scalar_first=True
            )
            samples = sensors.capture()
            ranges = samples["ahead"].range
            points = samples["lidar"].points
            u, v = np.round(lens_of(intrinsics).project(points @ transforms.R_MOUNT_OPTICAL)).astype(int).T
            assert np.median(abs(ranges[v, u] - np.linalg.norm(points, axis=1))) < 0.01

            nearness = 1 / samples["turned"].range
            turned = ndimage.map_coordinates(nearness, turned_pixels.T[::-1], order=1)
            in_both = (turned > 0) & np.isfinite(ranges[rows, columns])
            assert np.median(abs(1 / turned[in_both] - ranges[rows, columns][in_both])) < 0.01


def test_normals_from_depth_on_the_kitchen_counter_point_up():
    cameras = {"eye": aimed((-0.4, 0.1, 1.3), (-0.4, -0.55, 0.84), pinhole(640, 480, 460))}
    frame = capture(cameras, tickcam.Splat(data_path("scenes/kitchen/scene.spz"), up="+y"))["eye"]
    points, is_over = points_over(cameras["eye"], frame, 0.84, (-0.9, -0.7), (0.1, -0.35))
    normals = np.cross(np.gradient(points, axis=0), np.gradient(points, axis=1))[is_over]
    assert np.degrees(np.median(np.arccos(normals[:, 2] / np.linalg.norm(normals, axis=1)))) < 3


@pytest.mark.parametrize("in_one_file", [True, False])
def test_edges_of_depth_and_objects_lie_on_the_colors(tmp_path, in_one_file):
    wall = sheet(0, 1, 1.2, 0.03, color=(0, 0, 1))
    box = joined(
        *(sheet(axis, side, 0.2, 0.02, color=(1, 0, 0)) for axis in range(3) for side in (-0.2, 0.2))
    )
    clouds = [joined(wall, box)] if in_one_file else [wall, box]
    splats = [tickcam.Splat(written(tmp_path / f"{n}.ply", cloud)) for n, cloud in enumerate(clouds)]
    cameras = {
        f"c{width}": aimed((-1.6, 0.5, 0.4), (0, 0, 0), pinhole(width, width)) for width in (48, 256, 640)
    }
    for name, frame in capture(cameras, tickcam.Scene(splats=splats)).items():
        x = cameras[name].pos[0] + world_rays(cameras[name])[..., 0] * frame.depth
        is_red = frame.rgb[..., 0] > frame.rgb[..., 2]
        masks = [x < 0.6, frame.truth.objects == 1][: len(clouds)]
        for is_box in masks:
            assert is_box[ndimage.binary_erosion(is_red)].all()
            assert not is_box[~ndimage.binary_dilation(is_red)].any()
            assert is_box.sum() == pytest.approx(is_red.sum(), rel=0.02)


def test_a_thin_leg_stays_and_hides_a_geom_that_stands_in_the_fog(tmp_path, slab_z_m):
    leg = plain_cloud([(0, 0, z) for z in np.arange(0, 0.5, 0.005)], 0.003, 0.9, (0, 0, 1))
    scene = written(tmp_path / "leg.ply", joined(foggy_slab(), leg))
    board = f'<geom type="box" size=".01 .1 .06" pos=".15 0 {slab_z_m + 0.06}" rgba="1 0 0 1"/>'
    camera = aimed((-0.6, 0, 0.2), (0, 0, 0.2), pinhole(481, 481, 480))
    frame = capture({"eye": camera}, scene, board)["eye"]
    on_leg = np.s_[40:340, 240]  # From 0.45 m down to 0.08 m.
    np.testing.assert_allclose(frame.depth[on_leg], 0.6, atol=0.01)
    assert (frame.rgb[on_leg][:, 2] > 200).all()
    assert (frame.truth.objects[325:340, [225, 255]] == 0).all()


def test_a_robot_of_splats_keeps_its_outline_before_a_coarser_splat():
    model = mujoco.MjModel.from_xml_path(str(data_path("robots/unitree_go2/go2.xml")))
    data = mujoco.MjData(model)
    mujoco.mj_resetDataKeyframe(model, data, 0)
    links = tickcam.Splat(data_path("link_splats/go2"))
    rig = tickcam.Rig(cameras={"eye": aimed((0.6, 0.6, 0.7), (0, 0, 0.2), pinhole(480, 360, 460))})
    kitchen = tickcam.Splat(data_path("scenes/kitchen/scene.spz"), up="+y")
    with tickcam.attach(model, data, rig, workers=0, truth=True) as sensors:
        is_robot = sensors.reset()["eye"].truth.labels > 0
        labels = sensors.reset(scene=tickcam.Scene(splats=[kitchen, links]))["eye"].truth.labels
    assert (labels[ndimage.binary_erosion(is_robot, iterations=2)] > 0).mean() > 0.999
    assert (labels > 0).sum() == pytest.approx(is_robot.sum(), rel=0.1)


def test_a_translucent_sheet_still_veils_a_geom(tmp_path):
    veil = plain_cloud([(-0.2, 0, 0.6)], (0, 0.3, 0.3), 0.3, (0, 0, 1))
    scene = written(tmp_path / "veil.ply", joined(foggy_slab(), veil))
    ball = '<geom size=".05" pos="0 0 .6" rgba="1 0 0 1"/>'
    frame = capture({"eye": aimed((-1, 0, 0.6), (0, 0, 0.6), pinhole(65, 65))}, scene, ball)["eye"]
    assert frame.rgb[32, 32, 2] == pytest.approx(0.3 * 255, abs=3)
    assert frame.depth[32, 32] == pytest.approx(0.95, abs=1e-3)


def test_a_geom_just_under_the_surface_is_hidden(slab, slab_z_m):
    cameras = {"eye": aimed((-0.4, 0, 0.5), (0, 0, 0), pinhole(96, 96, 200))}
    plate = f'<geom type="box" size=".3 .3 .002" pos="0 0 {slab_z_m - 0.006}" rgba="1 0 0 1"/>'
    frame = capture(cameras, slab, plate)["eye"]
    bare = capture(cameras, slab)["eye"]
    assert (frame.truth.objects == 1).all()
    np.testing.assert_array_equal(frame.depth, bare.depth)
    np.testing.assert_allclose(frame.rgb[..., 0], frame.rgb[..., 1], atol=1)  # The slab is grey.


def test_glass_in_the_fog_is_not_veiled(slab, slab_z_m):
    cameras = {"eye": aimed((-0.3, 0, slab_z_m + 0.1), (0, 0, slab_z_m), pinhole(64, 64, 400))}
    pane = f'<geom type="box" size=".3 .3 .001" pos="0 0 {slab_z_m + 0.002}" rgba="0 0 0 .5"/>'
    frame = capture(cameras, slab, pane)["eye"]
    assert (frame.truth.objects == 0).all()
    points, _ = points_over(cameras["eye"], frame, slab_z_m, -1, 1)
    np.testing.assert_allclose(points[..., 2], slab_z_m + 0.003, atol=1e-4)
    assert (frame.rgb <= capture(cameras, slab)["eye"].rgb * 0.5 + 2).all()


@pytest.mark.parametrize(("body", "expected_m"), [(None, -np.inf), ("head", 1)])
def test_a_surface_nearer_than_near_m_blinds_depth_unless_it_may_house_the_camera(tmp_path, body, expected_m):
    near = tickcam.Splat(written(tmp_path / "near.ply", sheet(0, 0.03, 0.1, 0.005)), body=body)
    far = tickcam.Splat(written(tmp_path / "far.ply", sheet(0, 1, 1, 0.05)))
    cameras = {"eye": aimed((0, 0, 0), (1, 0, 0), pinhole(32, 24))}
    frame = capture(cameras, tickcam.Scene(splats=[near, far]), '<body name="head" mocap="true"/>')["eye"]
    np.testing.assert_allclose(frame.depth, expected_m, atol=1e-3)


def test_a_lens_sees_the_same_plane(slab, slab_z_m):
    intrinsics = tickcam.Intrinsics(
        width=320,
        height=240,
        fx=330,
        fy=330,
        cx=159.5,
        cy=119.5,
        model="plumb_bob",
        distortion=(-0.2, 0.05, 0, 0, 0),
    )
    camera = aimed((-0.4, 0.1, 0.4), (0, 0, 0), intrinsics)
    points, is_over = points_over(camera, capture({"eye": camera}, slab)["eye"], slab_z_m, -0.35, 0.35)
    np.testing.assert_allclose(np.percentile(points[is_over, 2], (5, 95)), slab_z_m, atol=0.001)


def test_a_rolling_shutter_sees_a_scaled_splat_rise_with_its_body(slab, slab_z_m):
    inertial = '<inertial pos="0 0 0" mass="1" diaginertia="1 1 1"/>'
    model = model_of(f'<body name="lift" gravcomp="1"><joint type="slide"/>{inertial}</body>')
    data = mujoco.MjData(model)
    data.qvel[0] = 0.5
    camera = tickcam.Camera(
        pos=(0, 0, 1), rpy_deg=(0, 90, 0), intrinsics=pinhole(64, 64, 100), readout_s=0.04, rate_hz=10
    )
    scene = tickcam.Splat(slab, body="lift", scale=2)
    with tickcam.attach(model, data, tickcam.Rig(cameras={"eye": camera}), scene=scene, workers=0) as sensors:
        for _ in range(50):
            mujoco.mj_step(model, data)
            sensors.tick()
        frame = sensors.latest["eye"]
    heights_m = 0.5 * np.linspace(0.06, 0.1, 64) + 2 * slab_z_m
    np.testing.assert_allclose(frame.depth, np.tile(1 - heights_m[:, None], 64), atol=0.006)


def test_each_row_of_a_batch_sees_its_own_pose_of_the_surface(slab, slab_z_m):
    model = model_of('<body name="lift" mocap="true"/><geom size=".01" pos="0 0 5"/>')
    camera = tickcam.Camera(pos=(0, 0, 1), rpy_deg=(0, 90, 0), intrinsics=pinhole(32, 32, 60))
    heights_m = np.array([0, 0.2, 0.5])
    rig = tickcam.Rig(cameras={"eye": camera})
    with tickcam.Batch(model, rig, scene=tickcam.Splat(slab, body="lift"), workers=0) as batch:
        depths = batch.render(np.empty((3, 0)), mocap_pos=heights_m[:, None, None] * (0, 0, 1))["eye"].depth
    spreads_m = np.percentile(depths, (5, 95), axis=(1, 2))
    np.testing.assert_allclose(spreads_m + heights_m, 1 - slab_z_m, atol=0.001)


@pytest.mark.parametrize("has_ground", [False, True])
def test_a_sky_dome_has_color_but_no_depth(tmp_path, has_ground):
    steps = np.arange(3000) + 0.5
    z = 1 - steps / 3000
    directions = np.column_stack([np.sqrt(1 - z * z) * f(steps * 2.39996) for f in (np.cos, np.sin)] + [z])
    cloud = plain_cloud(40 * directions, 1.5, 0.99, (0.5, 0.7, 1))
    cloud = joined(cloud, sheet(2, -0.5, 2, 0.05)) if has_ground else cloud
    camera = aimed((0, 0, 0), (1, 0, 0), pinhole(160, 120))
    frame = capture({"eye": camera}, written(tmp_path / "sky.ply", cloud))["eye"]
    assert (frame.rgb[:55, :, 2] > 240).all()
    assert np.isposinf(frame.depth[:70]).all()
    assert (frame.truth.objects[:70] == -1).all()
    assert frame.depth[119, 80] == pytest.approx(0.5 * 120 / 59.5 if has_ground else np.inf, abs=0.002)


def test_a_large_gaussian_near_the_camera_has_depth_only_on_its_plane(tmp_path):
    disc = written(tmp_path / "floor.ply", plain_cloud([(0, 0, -0.3)], (1, 1, 0.002), 0.993))
    cameras = {
        f"c{n}": aimed((x, 0, 0), (1, 0, 0), pinhole(160, 120, 100))
        for n, x in enumerate((-0.5, -0.06, -0.04))
    }
    for frame in capture(cameras, disc).values():
        assert np.isposinf(frame.depth[:60]).all()
        assert frame.depth[119, 80] == pytest.approx(0.3 * 100 / 59.5, abs=1e-3)
