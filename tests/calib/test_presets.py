"""The rig presets, on the models that they are for."""

import numpy as np
import pytest
from msgspec.structs import replace

import tickcam
from tests.support.robots import at_home
from tickcam import Rig, TickcamError
from tickcam.calib.mount import mount_transform
from tickcam.calib.rig_file import RIG_PRESETS


@pytest.mark.parametrize("preset", RIG_PRESETS)
def test_a_preset_has_short_names_and_its_imu_where_the_mid360_has_it(preset):
    rig = Rig.load(preset)
    assert rig == Rig.load(preset.replace("-", "_")) == Rig.load(preset.split("-")[1])
    assert len(rig.cameras) == 1
    for lidar, imu in zip(rig.lidars.values(), rig.imus.values(), strict=True):
        assert lidar.body == imu.body
        T_lidar_imu = np.linalg.inv(mount_transform(lidar)) @ mount_transform(imu)
        np.testing.assert_allclose(T_lidar_imu[:3], np.c_[np.eye(3), (0.011, 0.02329, -0.04412)], atol=1e-6)


def test_the_xarms_color_lens_is_beside_the_depth_imager():
    depth_imager = (0.06693724, -0.0309563, 0.00691482, 1)
    T_link_color = mount_transform(Rig.load("xarm7").cameras["wrist"])
    np.testing.assert_allclose(np.linalg.solve(T_link_color, depth_imager), (0, -0.015, 0, 1), atol=1e-7)


def test_a_file_shadows_a_preset_of_its_name_and_a_folder_does_not(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "go2").write_text("imus: {mine: {}}")
    (tmp_path / "unitree_go2").mkdir()
    assert Rig.load("go2") == Rig(imus={"mine": tickcam.Imu()})
    assert Rig.load("unitree_go2").cameras["front"].intrinsics.model == "equidistant"
    with pytest.raises(TickcamError, match=r"neither a rig file nor a preset.*'unitree-go2'"):
        Rig.load("go3")


@pytest.mark.parametrize(
    ("preset", "down_deg", "own_share_max"),
    # The xArm's camera looks past its fingers, and sees their tips.
    [("unitree-go2", 0, 0), ("unitree-g1", 47.6, 0), ("ufactory-xarm7", 90, 0.02)],
)
def test_no_sensor_is_blocked_by_its_own_robot(preset, down_deg, own_share_max):
    model, data = at_home(preset.replace("-", "_"))
    rig = Rig.load(preset)
    rig = replace(rig, cameras={name: replace(each, size=(96, 54)) for name, each in rig.cameras.items()})
    with tickcam.attach(model, data, rig, workers=0, truth=True) as sensors:
        samples = sensors.reset()
    assert samples.keys() == {*rig.cameras, *rig.lidars, *rig.imus}
    for name in rig.cameras:
        truth = samples[name].truth
        assert (truth.labels > 0).mean() <= own_share_max and (truth.labels == 0).mean() > 0.4
        assert np.degrees(np.arcsin(-truth.T_world_sensor[2, 2])) == pytest.approx(down_deg, abs=2)
    for name in rig.lidars:
        truth = samples[name].truth
        floor = (
            samples[name].points[truth.labels == 0] @ truth.T_world_sensor[2, :3] + truth.T_world_sensor[2, 3]
        )
        assert len(floor) > 5000 and np.abs(floor).max() < 1e-3
