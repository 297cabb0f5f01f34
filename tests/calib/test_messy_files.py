"""Calibration files as people save them, and files that are wrong."""

import json
import pickle
import re
import struct
from pathlib import Path

import pytest

from tickcam import Intrinsics, Rig, TickcamError, load_calibration
from tickcam.errors import TickcamWarning

SAMPLES = Path(__file__).parents[1] / "samples" / "calib"
CHAIN = "camchain.yaml"
COLMAP = "colmap_cameras.txt"
ECHO = "ros2_echo.txt"
NERF = "nerfstudio_transforms.json"
REALSENSE = "realsense_streams.json"
MATRIX = {"width": 64, "height": 48, "K": [50, 0, 32, 0, 50, 24, 0, 0, 1], "D": [0] * 5}
FOCALS = {"width": 64, "height": 48, "fx": 50, "fy": 50, "cx": 32, "cy": 24}
PAIR = {"width": 64, "height": 48} | {key + n: MATRIX[key] for key in "KD" for n in "12"}

pytestmark = pytest.mark.filterwarnings("error::tickcam.errors.TickcamWarning")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
@pytest.mark.parametrize("sample", sorted(SAMPLES.iterdir()), ids=lambda path: path.name)
def test_encoding_line_ends_blank_lines_and_case_change_nothing(tmp_path, sample, encoding):
    text = re.sub(r'\b(?!color|fisheye)[A-Za-z]\w*(?="?:)', lambda key: key[0].upper(), sample.read_text())
    path = tmp_path / "no suffix"
    path.write_text("\n" + text.replace("\n", "\n\n"), encoding, newline="\r\n")
    assert load_calibration(path) == load_calibration(sample)


@pytest.mark.parametrize(
    ("sample", "old", "new", "cause"),
    [
        (CHAIN, "omni", "eucm", "cannot draw.*'eucm-radtan'.*pinhole-equi"),
        (CHAIN, "model: radtan", "model: fov", "cannot draw.*'pinhole-fov'"),
        (CHAIN, "model: radtan", "model: equidistant", "cannot draw.*'omni-equidistant'"),
        (CHAIN, "model: radtan", "model: none", "takes 0 coefficients, not 4"),
        (CHAIN, "  distortion_model: radtan\n", "", "cam0 has no distortion_model"),
        (CHAIN, "46.0, ", "", r"cam0\.intrinsics must have 4 numbers, not 3"),
        (CHAIN, "46.0", ".nan", r"cam0\.intrinsics must hold finite numbers"),
        (CHAIN, "46.0", "-46.0", "fx must be above 0"),
        (CHAIN, "[1.0, 0.0, 0.0, -0.12]", "[-1.0, 0.0, 0.0, -0.12]", r"cam1\.T_cn_cnm1 must be a rotation"),
        (CHAIN, "[32, 24]", "[32000, 24]", "from 1 to 16384"),
        (CHAIN, "cam2:", "cam1:", "'cam1' is given twice"),
        (ECHO, "plumb_bob", "ftheta", "cannot draw.*'ftheta'"),
        (ECHO, "plumb_bob", "equidistant", "takes 4 coefficients, not 5"),
        (ECHO, "610.5\n", "610,5\n", "k must hold finite numbers.*'610,5'"),
        (ECHO, "height: 480\n", "", "has no image_height"),
        (COLMAP, "RADIAL_FISHEYE", "FOV", "cannot draw"),
        (COLMAP, " 500 501 321 241\n", " 500 321 241\n", "line 3: PINHOLE takes 4 parameters, not 3"),
        (COLMAP, "3 SIMPLE_RADIAL", "2 SIMPLE_RADIAL", "camera 2 is given twice"),
        (NERF, '"OPENCV"', '"EQUIRECTANGULAR"', "cannot draw.*EQUIRECTANGULAR"),
        (NERF, '"k2"', '"k4"', "cannot draw.*with k4"),
        (NERF, '"fl_x"', '"camera_angle_x"', "must be in radians"),
        (NERF, "]\n}", "", "not valid YAML or JSON"),
        (REALSENSE, '"ppy": 250.75,', "", "color_intrinsics has no ppy"),
    ],
)
def test_an_error_names_the_file_and_the_mistake(tmp_path, sample, old, new, cause):
    path = tmp_path / sample
    path.write_text((SAMPLES / sample).read_text().replace(old, new))
    with pytest.raises(TickcamError, match=f"{sample}.*{cause}"):
        load_calibration(path)


ALIASES = "a0: &a0 [1, 1]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(60))


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "empty"),
        (b"just words", "no camera calibration.*Kalibr"),
        (b"\x89PNG\r\n\x1a\n\0\0", "not valid"),
        (b"<opencv_storage><K>", "not valid XML"),
        (b"<a>" * 5000 + b"</a>" * 5000, "not valid XML"),
        (b"a: 1\n" * (1 << 20), "limit"),
        (f"{ALIASES}width: 4\nheight: 4\nK: [*a60, 1, 1, 1, 1, 1, 1, 1]".encode(), "finite numbers"),
        (struct.pack("<QiiQQd", 1, 1, 1, 64, 48, 50), "ends early"),
        (struct.pack("<Q", 0), "lists no camera"),
        (struct.pack("<Q", 1 << 20), "more than 20,000 cameras"),
        (MATRIX | {"K": [0] * 9}, "uncalibrated"),
        (MATRIX | {"D": [0.01] * 12}, "thin-prism"),
        (MATRIX | {"D": None}, "no distortion_coefficients"),
        (MATRIX | {"k": MATRIX["K"]}, "both 'K' and 'k'"),
        (PAIR | {"T": [0.1, 0, 0]}, "no R"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_file_that_is_not_a_calibration_is_refused(tmp_path, content, cause):
    path = tmp_path / "file"
    path.write_bytes(content if isinstance(content, bytes) else json.dumps(content).encode())
    with pytest.raises(TickcamError, match=cause):
        load_calibration(path)


def test_a_fold_loads_with_a_warning(tmp_path):
    path = tmp_path / "file"
    path.write_text(json.dumps(MATRIX | {"D": [-0.5, 0, 0, 0, 0]}))
    with pytest.warns(TickcamWarning, match=f"^{re.escape(str(path))}.*folds over"):
        assert load_calibration(path)["cam0"].intrinsics.fx == 50


@pytest.mark.parametrize(
    ("content", "cause", "fix"),
    [
        (MATRIX | {"D": [0.01, 0, 0, 0]}, "distortion_model: equidistant", {"distortion_model": "plumb_bob"}),
        (FOCALS | {"k1": 0.01, "k2": 0, "k3": 0, "k4": 0}, "k1 to k4", {"distortion_model": "equidistant"}),
        (MATRIX | {"K": [50, 1, 32, 0, 50, 24, 0, 0, 1]}, "skew of 1.*0.48 pixels", MATRIX),
        (FOCALS | {"skew": 1}, "skew of 1", {"skew": 0}),
        (PAIR | {"R": [0, 0, 0], "T": [-60, 0, 0]}, "60 m apart.*T_unit", {"T_unit": "mm"}),
        (
            FOCALS | {"model": "inverse_brown_conrady", "coeffs": [0.2, 0, 0.02, 0.02, 0]},
            "pixels off.*name the model plumb_bob",
            {"model": "plumb_bob"},
        ),
        ({"K": MATRIX["K"], "image_size": [48, 64]}, r"\(height, width\)", {"width": 64, "height": 48}),
    ],
    ids=range(7),
)
def test_an_ambiguous_file_is_refused_with_a_fix_that_works(tmp_path, content, cause, fix):
    path = tmp_path / "file"
    path.write_text(json.dumps(content))
    with pytest.raises(TickcamError, match=cause):
        load_calibration(path)
    path.write_text(json.dumps(content | fix))
    for camera in load_calibration(path).values():
        assert camera.intrinsics.fx == 50
        assert camera.T_first_camera is None or camera.T_first_camera[0, 3] == pytest.approx(0.06)


KALIBR = {"camera_model": "pinhole", "intrinsics": [50, 50, 32, 24], "resolution": [64, 48]}
UNREAD = [
    {"RadialDistortion": [-0.3, 0.09], "TangentialDistortion": [0, 0]},
    {"kc": [-0.3, 0.09, 0, 0, 0]},
    {"kappa": -0.3},
    {"dist_vec": [-0.3, 0.09, 0, 0, 0]},
    {"d1": -0.3, "d2": 0.09},
    {"k7": 0.01},
    {"p3": 0.01},
    {"r1": -0.3, "t1": 0.001},
    {"optics": {"radial": {"first": -0.3}}},
    {"distortion": {"a": -0.3, "b": 0.09}},
    {"dist": "-0.3,0.09,0,0,0"},
]


@pytest.mark.parametrize("unread", [*UNREAD, {"verzeichnung": [-0.3, 0.09, 0, 0, 0]}], ids=str)
@pytest.mark.parametrize(
    "place",
    [
        lambda unread: FOCALS | unread,
        lambda unread: {"width": 64, "height": 48, "K": MATRIX["K"]} | unread,
        lambda unread: {"intrinsics": FOCALS} | unread,
        lambda unread: {"color": FOCALS, "depth": FOCALS} | unread,
        lambda unread: {"cam0": KALIBR | unread},
    ],
    ids=["focals", "matrix", "parent", "shared parent", "kalibr"],
)
def test_distortion_that_is_not_understood_never_loads_as_a_pinhole(tmp_path, place, unread):
    path = tmp_path / "file"
    path.write_text(json.dumps(place({})))
    assert {each.intrinsics.model for each in load_calibration(path).values()} == {"pinhole"}
    path.write_text(json.dumps(place(unread)))
    with pytest.raises(TickcamError, match="looks like distortion"):
        load_calibration(path)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ({"fl_x": 50, "w": 64, "h": 48, "distortion_params": [0.1, 0, 0, 0, 0, 0]}, "looks like distortion"),
        (FOCALS | {"k1": 0.1, "tangential": [0.01, 0.01]}, "'tangential' looks like distortion"),
        (MATRIX | {"D": [], "k1": -0.3}, "'k1' looks like distortion"),
        (FOCALS | {"distortion_model": "equidistant"}, "no distortion_coefficients"),
        (FOCALS | {"model_type": "SCARAMUZZA"}, "cannot draw.*SCARAMUZZA"),
        (MATRIX | {"camera_model": "pinhole", "type": "division"}, "cannot draw.*division"),
        (MATRIX | {"model": "FOV"}, "cannot draw.*FOV"),
    ],
)
def test_an_unsupported_lens_term_is_refused_and_not_ignored(tmp_path, content, cause):
    path = tmp_path / "file"
    path.write_text(json.dumps(content))
    with pytest.raises(TickcamError, match=cause):
        load_calibration(path)


def test_a_scripts_other_keys_are_not_taken_for_distortion(tmp_path):
    extras = {"rms": 0.31, "fps": 30, "min_dist": 30, "quaternion": [0.5] * 4, "roi": [1, 2, 60, 40]}
    extras |= {"board": {"width": 9, "height": 6}, "radial": [0, 0], "model": "C920", "date": "2024 01 02"}
    path = tmp_path / "file"
    path.write_text(json.dumps({"width": 64, "height": 48, "K": MATRIX["K"]} | extras))
    assert load_calibration(path)["cam0"].intrinsics == Intrinsics(**FOCALS)


@pytest.mark.parametrize("read", [load_calibration, Rig.load])
@pytest.mark.parametrize(
    ("start", "cause"),
    [
        (b"#ROSBAG V2.0\n", "is a bag.*check timing"),
        (b"\x89MCAP0\r\n", "is a bag.*check timing"),
        (b"SQLite format 3\0", "is a bag.*check timing"),
        (b"ply\nformat binary_little_endian 1.0\n", "is a binary file"),
        (pickle.dumps(MATRIX), "is a binary file"),
    ],
    ids=range(5),
)
def test_a_large_binary_file_gets_an_error_that_names_its_kind(tmp_path, read, start, cause):
    path = tmp_path / "file"
    with path.open("wb") as file:
        file.write(start)
        file.truncate(40 << 20)
    with pytest.raises(TickcamError, match=cause):
        read(path)


def test_a_bag_folder_gets_the_bag_error(tmp_path):
    (tmp_path / "run_0.db3").touch()
    with pytest.raises(TickcamError, match="is a bag"):
        Rig.load(tmp_path)


@pytest.mark.parametrize("size", [640, (640,), (0, 480), (64.5, 48), ("a", "b"), (10**9, 1)])
def test_a_size_is_two_whole_numbers(size):
    with pytest.raises(TickcamError, match="size must be"):
        load_calibration(SAMPLES / CHAIN, size=size)


def test_a_missing_file_or_a_folder_is_refused(tmp_path):
    for path in (tmp_path, tmp_path / "missing.yaml"):
        with pytest.raises(TickcamError, match="Cannot read"):
            load_calibration(path)
