"""The same lens and stereo pair load from the calibration files of many tools."""

import json
import pickle

import cv2
import numpy as np
import pytest
import yaml

from tickcam import Camera, Intrinsics, TickcamError, load_calibration
from tickcam.calib.camera import optics_of

pytestmark = pytest.mark.filterwarnings("error::tickcam.errors.TickcamWarning")

SIZE = {"width": 800, "height": 600}
FOCALS = {"fx": 500.0, "fy": 501.0, "cx": 398.0, "cy": 303.0}
K = [[500.0, 0, 398], [0, 501, 303], [0, 0, 1]]
D = [-0.1, 0.02, 0.001, -0.002, 0]
NAMED = dict(zip(("k1", "k2", "p1", "p2"), D[:4], strict=True))
FISHEYE = [0.01, -0.02, 0.003, 0.004]
PINHOLE = Intrinsics(**SIZE, **FOCALS)
LENS = Intrinsics(**SIZE, **FOCALS, model="plumb_bob", distortion=D)
FISHEYE_LENS = Intrinsics(**SIZE, **FOCALS, model="equidistant", distortion=FISHEYE)
ROTVEC = np.array([0.002, -0.01, 0.004])
OFFSET_M = np.array([-0.12, 0.001, -0.002])
T_RIGHT_LEFT = np.block([[cv2.Rodrigues(ROTVEC)[0], OFFSET_M[:, None]], [0, 0, 0, 1]])


def format_numbers(numbers):
    return " ".join(f"{each:.12e}" for each in np.ravel(numbers))


def opencv_yaml(entries):
    """Return YAML with OpenCV's first line."""
    return "%YAML:1.0\n" + yaml.safe_dump(entries, sort_keys=False)


def matrix(numbers):
    rows, cols = np.atleast_2d(numbers).shape
    return {"rows": rows, "cols": cols, "dt": "d", "data": np.ravel(numbers).tolist()}


def dotted(prefix, entries):
    return {f"{prefix}.{key}": value for key, value in entries.items()}


def ini(sections):
    return "".join(
        f"[{name}]\n" + "".join(f"{key} = {value}\n" for key, value in entries.items())
        for name, entries in sections.items()
    )


def load(tmp_path, content, **options):
    path = tmp_path / "calibration"
    path.write_text(content if isinstance(content, str) else json.dumps(content))
    return load_calibration(path, **options)


def lenses(cameras):
    return {name: camera.intrinsics for name, camera in cameras.items()}


CAMODOCAL = {"camera_name": "front", "image_width": 800, "image_height": 600}
OST = f"""# oST version 5.0 parameters
[image]
width
800 ; Pixels.
height
600
[front]
camera matrix
{format_numbers(K[0])}
{format_numbers(K[1])}
{format_numbers(K[2])}

distortion
{format_numbers(D)}
"""
SINGLE = {
    "camodocal pinhole": (
        opencv_yaml(
            CAMODOCAL
            | {"model_type": "PINHOLE", "distortion_parameters": NAMED, "projection_parameters": FOCALS}
        ),
        {"front": LENS},
    ),
    "camodocal mei": (
        opencv_yaml(
            CAMODOCAL
            | {"model_type": "MEI", "mirror_parameters": {"xi": 1.5}, "distortion_parameters": NAMED}
            | {"projection_parameters": {"gamma1": 500, "gamma2": 501, "u0": 398, "v0": 303}}
        ),
        {"front": Intrinsics(**SIZE, **FOCALS, model="mei", distortion=(1.5, *D[:4]))},
    ),
    "camodocal fisheye": (
        opencv_yaml(
            CAMODOCAL
            | {"model_type": "KANNALA_BRANDT"}
            | {
                "projection_parameters": dict(zip(("k2", "k3", "k4", "k5"), FISHEYE, strict=True))
                | {"mu": 500, "mv": 501, "u0": 398, "v0": 303}
            }
        ),
        {"front": FISHEYE_LENS},
    ),
    "d0 to d3": (yaml.safe_dump(SIZE | FOCALS | {f"d{n}": D[n] for n in range(4)}), {"cam0": LENS}),
    "camel case": (SIZE | {"intrinsicMatrix": K, "distortionCoeff": D}, {"cam0": LENS}),
    "sibling distortion": (SIZE | {"intrinsics": FOCALS, "distortion": NAMED}, {"cam0": LENS}),
    "matrix and no distortion": (SIZE | {"fx": 500, "ppx": 398, "K": K}, {"cam0": PINHOLE}),
    "matrix": ({"matrix": K, "distortion": [D], "resolution": SIZE}, {"cam0": LENS}),
    "beside a pose": (
        SIZE
        | {
            "intrinsics": FOCALS,
            "pose": {"matrix": T_RIGHT_LEFT.tolist()},
            "turn": {"matrix": [1, 0, 0, 0] * 2 + [1]},
        },
        {"cam0": PINHOLE},
    ),
    "printed arrays": ({"mtx": str(np.array(K)), "dist": str(D), "resolution": "800x600"}, {"cam0": LENS}),
    "by camera": (
        SIZE | {"cam_1": {"mtx": K, "dist": [D]}, "cam_2": {"K": K, "D": FISHEYE, "model": "fisheye"}},
        {"cam_1": LENS, "cam_2": FISHEYE_LENS},
    ),
    "list of cameras": (
        [SIZE | {"name": "top", "K": K, "D": D}, SIZE | FOCALS],
        {"top": LENS, "cam1": PINHOLE},
    ),
    "orb-slam 3": (
        opencv_yaml({"Camera.type": "PinHole"} | dotted("Camera1", FOCALS | NAMED) | dotted("Camera", SIZE)),
        {"cam0": LENS},
    ),
    "orb-slam 2 rgb-d": (
        opencv_yaml(dotted("Camera", FOCALS | NAMED | SIZE | {"bf": 40}) | {"DepthMapFactor": 5000})
        + "Viewer.PointSize:2\n",
        {"cam0": LENS},
    ),
    "ost.txt": (OST, {"front": LENS}),
    "ini": (ini({"front": SIZE | FOCALS | NAMED}), {"front": LENS}),
    "3dgs": (
        [SIZE | {"id": n, "img_name": f"{n}", "position": [n, 0, 0], "fx": 500, "fy": 501} for n in range(3)],
        {"cam0": Intrinsics(**SIZE, fx=500, fy=501, cx=399.5, cy=299.5)},
    ),
}


@pytest.mark.parametrize(("content", "expected"), SINGLE.values(), ids=SINGLE)
def test_a_lens_is_read_and_rescaled(tmp_path, content, expected):
    assert lenses(load(tmp_path, content)) == expected
    for name, half in lenses(load(tmp_path, content, size=(400, 300))).items():
        whole = expected[name]
        assert (half.width, half.fx, half.cx) == (400, whole.fx / 2, (whole.cx - 0.5) / 2)
        assert half.distortion == whole.distortion


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_npz(tmp_path, save):
    ragged = np.array([[1], [2, 3]], dtype=object)
    path = tmp_path / "a.npz"
    save(path, mtx=K, dist=[D], rvecs=ragged, mapx=np.zeros((600, 800)), ret=0.3)
    assert lenses(load_calibration(path, size=(800, 600))) == {"cam0": LENS}
    save(path, K=K, D=np.c_[FISHEYE], DIM=(800, 600), distortion_model="equidistant")
    assert lenses(load_calibration(path)) == {"cam0": FISHEYE_LENS}
    save(path, mtx=K, dist=np.array(D, dtype=object))
    with pytest.raises(TickcamError, match=r"dist must hold finite numbers.*pickled"):
        load_calibration(path, size=(800, 600))
    path.write_bytes(path.read_bytes()[:100])
    with pytest.raises(TickcamError, match=r"not a valid \.npz"):
        load_calibration(path)


def oak_camera(target=-1, T_target_camera=None, **fields):
    link = {"toCameraSocket": target, "rotationMatrix": []}
    if T_target_camera is not None:
        link["rotationMatrix"] = T_target_camera[:3, :3].tolist()
        link["translation"] = dict(zip("xyz", 100 * T_target_camera[:3, 3], strict=True))
    return (
        SIZE
        | {"cameraType": 0, "intrinsicMatrix": K, "distortionCoeff": D + [0] * 9, "extrinsics": link}
        | fields
    )


R_RIGHT_LEFT = T_RIGHT_LEFT[:3, :3]
T_LEFT_RIGHT = np.linalg.inv(T_RIGHT_LEFT)
R1, R2, P1, P2, *_ = cv2.stereoRectify(
    *[np.array(K), np.array(D)] * 2, (800, 600), R_RIGHT_LEFT, np.c_[OFFSET_M]
)
PAIRS = {
    "script": SIZE
    | {"mtx_l": K, "dist_l": D, "mtx_r": K, "dist_r": D, "R": R_RIGHT_LEFT.tolist(), "T": OFFSET_M.tolist()},
    "by side, in millimetres": SIZE
    | {"right": {"K": K, "D": D}, "left": {"K": K, "D": D}}
    | {"R": ROTVEC.tolist(), "T": (1000 * OFFSET_M).tolist(), "T_unit": "mm"},
    "ost.txt": "".join(
        OST.replace("front", f"narrow_stereo/{side}")
        + f"rectification\n{format_numbers(R)}\nprojection\n{format_numbers(P)}\n"
        for side, R, P in (("left", R1, P1), ("right", R2, P2))
    ),
    "orb-slam 3": opencv_yaml(
        {"Camera.type": "PinHole", "Stereo.T_c1_c2": matrix(T_LEFT_RIGHT)}
        | dotted("Camera1", FOCALS | NAMED)
        | dotted("Camera2", FOCALS | NAMED)
        | dotted("Camera", SIZE)
    ),
    "orb-slam 2": opencv_yaml(
        dotted("Camera", SIZE | {"fx": 400, "fy": 400, "cx": 400, "cy": 300, "bf": 48})
        | dotted("LEFT", SIZE | {"K": matrix(K), "D": matrix(D), "R": matrix(R1), "P": matrix(P1)})
        | dotted("RIGHT", SIZE | {"K": matrix(K), "D": matrix(D), "R": matrix(R2), "P": matrix(P2)})
    ),
    "depthai": {"cameraData": [[2, oak_camera()], [1, oak_camera(2, T_RIGHT_LEFT)]], "version": 7},
}


@pytest.mark.parametrize("content", PAIRS.values(), ids=PAIRS)
def test_a_pair_is_read_with_its_pose(tmp_path, content):
    cameras = load(tmp_path, content)
    assert list(lenses(cameras).items()) == [("left", LENS), ("right", LENS)]
    np.testing.assert_allclose(cameras["right"].T_first_camera, T_LEFT_RIGHT, atol=1e-9)
    np.testing.assert_allclose(cameras["right"].T_rig_camera, T_LEFT_RIGHT, atol=1e-9)
    np.testing.assert_allclose(cameras["right"].rectification.R, R2.ravel(), atol=1e-9)
    assert pickle.loads(pickle.dumps(cameras)) == cameras


@pytest.mark.parametrize("baseline", [{"Stereo.b": 0.12}, {"Camera.bf": 60}])
def test_orb_slams_rectified_pair(tmp_path, baseline):
    cameras = load(tmp_path, opencv_yaml(dotted("Camera", SIZE | FOCALS) | baseline))
    assert lenses(cameras) == {"left": PINHOLE, "right": PINHOLE}
    assert pytest.approx(np.c_[K, (-60, 0, 0)].ravel()) == cameras["right"].rectification.P


def test_vins_has_poses_and_names_the_files_of_its_lenses(tmp_path):
    (tmp_path / "a.yaml").write_text(SINGLE["camodocal pinhole"][0])
    (tmp_path / "b.yaml").write_text(SINGLE["camodocal fisheye"][0])
    poses = {"body_T_cam0": matrix(T_RIGHT_LEFT), "body_T_cam1": matrix(np.eye(4))}
    cameras = load(
        tmp_path, opencv_yaml({"num_of_cam": 2, "cam0_calib": "a.yaml", "cam1_calib": "b.yaml"} | poses)
    )
    assert lenses(cameras) == {"cam0": LENS, "cam1": FISHEYE_LENS}
    np.testing.assert_allclose(cameras["cam1"].T_first_camera, T_LEFT_RIGHT, atol=1e-12)
    camera = Camera(calibration=tmp_path / "calibration")
    assert optics_of("cam1", camera)[0] == FISHEYE_LENS
    (tmp_path / "b.yaml").write_text(SINGLE["camodocal pinhole"][0])
    assert optics_of("cam1", camera)[0] == LENS
    with pytest.raises(TickcamError, match="names other files"):
        load(tmp_path, opencv_yaml({"cam0_calib": "calibration"}))


def test_vins_mono_keeps_the_pose_beside_the_lens(tmp_path):
    settings = {"extrinsicRotation": matrix(R_RIGHT_LEFT), "extrinsicTranslation": matrix(OFFSET_M)}
    settings |= {"min_dist": 30, "fisheye": 1}  # That is a mask for the tracker, and no lens model.
    camera = load(tmp_path, SINGLE["camodocal pinhole"][0] + yaml.safe_dump(settings))["front"]
    assert camera.intrinsics == LENS
    np.testing.assert_allclose(camera.T_rig_camera, T_RIGHT_LEFT)


def test_kitti_puts_a_point_where_its_projections_do(tmp_path):
    projections = [np.c_[K, offset] for offset in ((0, 0, 0), (-250, 0, 0), (44.8, 0.2, 0.003))]
    text = (
        "".join(f"P{n}: {format_numbers(P)}\n" for n, P in enumerate(projections))
        + f"R_rect {format_numbers(np.eye(3))}\n"
    )
    with pytest.raises(TickcamError, match="no image size"):
        load(tmp_path, text)
    cameras = load(tmp_path, text, size=(800, 600))
    assert lenses(cameras) == dict.fromkeys(("cam0", "cam1", "cam2"), PINHOLE)
    assert cameras["cam1"].T_first_camera[0, 3] == 0.5
    for camera, P in zip(cameras.values(), projections, strict=True):
        np.testing.assert_allclose(K @ np.linalg.inv(camera.T_rig_camera)[:3], P, atol=1e-9)


def test_kitti_raw_has_each_camera_before_and_after_rectification(tmp_path):
    text = "calib_time: 01-Jan-2012 12:00:00\n"
    for n, (T, R, P) in enumerate([(np.eye(4), R1, P1), (T_RIGHT_LEFT, R2, P2)]):
        entries = {"S": (800, 600), "K": K, "D": D, "R": T[:3, :3], "T": T[:3, 3]}
        entries |= {"S_rect": (780, 560), "R_rect": R, "P_rect": P}
        text += "".join(f"{key}_0{n}: {format_numbers(value)}\n" for key, value in entries.items())
    cameras = load(tmp_path, text)
    assert list(cameras) == ["cam0", "cam1", "cam0_rect", "cam1_rect"]
    assert cameras["cam1"].intrinsics == LENS and cameras["cam1_rect"].intrinsics.width == 780
    np.testing.assert_allclose(cameras["cam1"].T_first_camera, T_LEFT_RIGHT, atol=1e-9)
    np.testing.assert_allclose(
        cameras["cam1_rect"].T_first_camera[:3], np.c_[R1.T, T_LEFT_RIGHT[:3, 3]], atol=1e-9
    )


def zed(distortion, **sections):
    modes = {"2K": {"fx": 1000, "fy": 1002, "cx": 1100, "cy": 627}, "HD": FOCALS | {"cx": 638, "cy": 363}}
    for mode, focals in modes.items():
        sections |= {f"{side}_CAM_{mode}": focals | distortion for side in ("LEFT", "RIGHT")}
    rotations = {f"{key}_{mode}": ROTVEC[n] for n, key in enumerate(("RX", "CV", "RZ")) for mode in modes}
    return ini(sections | {"STEREO": {"Baseline": 120, "TY": 1, "TZ": -2} | rotations})


def test_a_zeds_size_picks_its_mode(tmp_path):
    cameras = load(tmp_path, zed(NAMED))
    hd = Intrinsics(width=1280, height=720, fx=500, fy=501, cx=638, cy=363, model="plumb_bob", distortion=D)
    assert lenses(cameras) == {"left": hd, "right": hd}
    np.testing.assert_allclose(cameras["right"].T_first_camera, T_LEFT_RIGHT, atol=1e-12)
    assert load(tmp_path, zed(NAMED), size=(2208, 1242))["left"].intrinsics.cx == 1100
    assert load(tmp_path, zed(NAMED), size=(640, 360))["left"].intrinsics.fx == 250


def test_a_zeds_other_lens_models(tmp_path):
    left = load(tmp_path, zed({f"k{n + 1}": each for n, each in enumerate(FISHEYE)}))["left"].intrinsics
    assert (left.model, left.distortion) == ("equidistant", tuple(FISHEYE))
    rational = {"k1": 0.1, "k2": 0.2, "k3": 0.3, "k4": 0.04, "k5": 0.05, "k6": 0.06, "p1": 0.007, "p2": 0.008}
    left = load(tmp_path, zed(NAMED, LEFT_DISTO=rational))["left"].intrinsics
    assert left.distortion == (0.1, 0.2, 0.007, 0.008, 0.3, 0.04, 0.05, 0.06)


def test_an_oaks_chain_of_poses_and_its_lens_models(tmp_path):
    T_rgb_right = np.eye(4)
    tilted = [*D, 0, 0, 0, 0, 0, 0, 0, 0.004, -0.002]
    T_rgb_right[0, 3] = 0.04
    left = oak_camera(2, T_RIGHT_LEFT, cameraType=1, distortionCoeff=FISHEYE + [0] * 10)
    sockets = [[0, oak_camera(distortionCoeff=tilted)], [1, left], [2, oak_camera(0, T_rgb_right)]]
    cameras = load(tmp_path, {"cameraData": sockets})
    assert list(cameras) == ["left", "right", "rgb"] and cameras["left"].intrinsics == FISHEYE_LENS
    np.testing.assert_allclose(
        T_rgb_right @ T_RIGHT_LEFT @ cameras["rgb"].T_first_camera, np.eye(4), atol=1e-12
    )
    assert yaml.safe_load(cameras["rgb"].to_camera_info())["distortion_coefficients"]["data"] == tilted
    with pytest.raises(TickcamError, match=r"cannot draw.*equirectangular"):
        load(tmp_path, {"cameraData": [[0, oak_camera(cameraType=2)]]})


def kinect_camera(location, sensor, T_camera_depth):
    parameters = [0.5, 0.51, 0.49, 0.48, 0.1, 0.2, 0.3, 0.04, 0.05, 0.06, 0, 0, 0.002, 0.001]
    return {
        "Intrinsics": {
            "ModelParameters": parameters,
            "ModelType": "CALIBRATION_LensDistortionModelBrownConrady",
        },
        "Location": f"CALIBRATION_CameraLocation{location}",
        "Rt": {
            "Rotation": T_camera_depth[:3, :3].ravel().tolist(),
            "Translation": T_camera_depth[:3, 3].tolist(),
        },
        "SensorWidth": sensor[0],
        "SensorHeight": sensor[1],
    }


# As in the SDK's table of modes: the image, the whole sensor after binning, and the image's corner on that.
@pytest.mark.parametrize(
    ("name", "size", "binned", "corner"),
    [
        ("depth", None, (1024, 1024), (0, 0)),
        ("depth", (512, 512), (512, 512), (0, 0)),
        ("depth", (640, 576), (1024, 1024), (192, 180)),
        ("depth", (320, 288), (512, 512), (96, 90)),
        ("color", (1280, 720), (1280, 960), (0, 120)),
        ("color", (2048, 1536), (2048, 1536), (0, 0)),
    ],
)
def test_an_azure_kinects_modes(tmp_path, name, size, binned, corner):
    both = [kinect_camera("D0", (1024, 1024), np.eye(4)), kinect_camera("PV0", (4096, 3072), T_RIGHT_LEFT)]
    cameras = load(tmp_path, {"CalibrationInformation": {"Cameras": both}}, size=size)
    lens = cameras[name].intrinsics
    assert (lens.width, lens.height) == (size or binned)
    assert (lens.fx, lens.fy) == pytest.approx(np.multiply((0.49, 0.48), binned))
    assert (lens.cx, lens.cy) == pytest.approx(np.multiply((0.5, 0.51), binned) - corner - 0.5)
    assert lens.distortion == (0.1, 0.2, 0.001, 0.002, 0.3, 0.04, 0.05, 0.06)
    np.testing.assert_allclose(cameras["color"].T_first_camera, T_LEFT_RIGHT, atol=1e-12)
