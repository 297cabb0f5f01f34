"""The bridges take their arguments from the option records, with the signatures that the docs give."""

import inspect

import pytest

import tickcam
from tickcam import bridges

REQUIRED = inspect.Parameter.empty
ROBOT = {"frames": None, "rates_hz": None, "odom_tf": True, "link_tf": True, "odom_drift": False}
SENSORS = {"scan": None, "scan_heights_m": (0.08, 1.4), "compressed": False, "depth_encoding": "32FC1"}
ROS = {"namespace": "", "topics": None, "imu_orientation": False, "map_tf": False, **SENSORS, **ROBOT}
NODE = {"middleware": "zenoh", "cmd_vel": False, "keys": "rmw_zenoh", "domain_id": None}
ZENOH = {"listen": False, "zenoh_config": None}
DIMOS = {
    "scout": False,
    "domain": "",
    "ports": None,
    "lidar_frame": "world",
    "terrain_height_m": None,
    "sim2": False,
    "cmd_vel": False,
}
# The one positional parameter and its default, then the keywords and theirs.
SIGNATURES = {
    "Ros2": (("endpoint", "tcp/localhost:7447"), {**NODE, **ROS, **ZENOH}),
    "Dimos": (("endpoint", None), {**DIMOS, **ROBOT, **ZENOH}),
    "Mcap": (("path", REQUIRED), {"overwrite": False, **ROS}),
    "Viewer": (("path", None), {"overwrite": False}),
}


def bridge_class(name):
    for package in {"Ros2": ["rosbags"], "Mcap": ["rosbags", "mcap"], "Viewer": ["rerun"]}.get(name, ()):
        pytest.importorskip(package)
    return getattr(bridges, name)


@pytest.mark.parametrize("name", SIGNATURES)
def test_the_signature_is_the_documented_one(name):
    first, *rest = inspect.signature(bridge_class(name)).parameters.values()
    assert first.kind is first.POSITIONAL_OR_KEYWORD and {each.kind for each in rest} == {first.KEYWORD_ONLY}
    assert ((first.name, first.default), {each.name: each.default for each in rest}) == SIGNATURES[name]


@pytest.mark.parametrize(
    ("name", "option"), [(name, option) for name, (_, keywords) in SIGNATURES.items() for option in keywords]
)
def test_every_option_refuses_a_wrong_type_before_anything_is_opened(tmp_path, name, option):
    first = tmp_path / "out" if name in ("Mcap", "Viewer") else "tcp/127.0.0.1:0"
    with pytest.raises(tickcam.TickcamError, match=f"(?i){option.replace('_', '.')}"):
        bridge_class(name)(first, **{option: "1.5" if option == "terrain_height_m" else 1.5})
    assert not list(tmp_path.iterdir())


def test_an_unknown_keyword_is_a_type_error_that_names_the_bridge():
    with pytest.raises(TypeError, match=r"Dimos\(\).*'topics'"):
        bridges.Dimos(topics={})
