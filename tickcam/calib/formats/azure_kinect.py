"""An Azure Kinect's raw calibration: the calibration.json of its SDK and of its recordings."""

from tickcam.calib.calibration import Calibration
from tickcam.calib.formats import common
from tickcam.calib.formats.common import Cameras, Size
from tickcam.calib.formats.table import CalibTable
from tickcam.calib.intrinsics import Intrinsics
from tickcam.geometry import transforms

_NAMES = {"D0": "depth", "PV0": "color"}
# The depth camera's narrow field of view: its left, top, width and height on the sensor of 1024 by 1024.
_NARROW_WINDOW = (192, 180, 640, 576)


def matches(table: CalibTable) -> bool:
    return table.has("CalibrationInformation")


def read(table: CalibTable, size: Size | None) -> Cameras:
    cameras = {}
    for camera in table.table("CalibrationInformation").tables("Cameras"):
        location = camera.text("Location").removeprefix("CALIBRATION_CameraLocation")
        name = _NAMES.get(location, location)
        T_depth_camera = None
        if camera.has("Rt"):
            pose = camera.table("Rt")
            rotation = pose.numbers("Rotation", count=9)
            offset_m = pose.numbers("Translation", count=3)
            T_depth_camera = transforms.invert(
                common.rigid_transform(rotation, offset_m, f"{pose.key_path}.Rotation")
            )
        cameras[name] = Calibration(intrinsics=_intrinsics(camera, name, size), T_rig_camera=T_depth_camera)
        common.check_camera_count(len(cameras))
    return cameras


def _crop_window(name: str, sensor: Size, size: Size | None) -> tuple[float, ...]:
    """Return the (left, top, width, height) of the sensor that the device's mode for `size` crops to."""
    width, height = sensor
    if size and name == "depth" and sensor == (1024, 1024) and size[0] * 9 == size[1] * 10:
        return _NARROW_WINDOW
    if size and name == "color" and size[0] / size[1] in (16 / 9, 4 / 3):
        cropped = round(width * size[1] / size[0])
        return 0, (height - cropped) / 2, width, cropped
    return 0, 0, width, height


def _intrinsics(camera: CalibTable, name: str, size: Size | None) -> Intrinsics:
    lens = camera.table("Intrinsics")
    model = lens.text("ModelType").removeprefix("CALIBRATION_LensDistortionModel")
    cx, cy, fx, fy, k1, k2, k3, k4, k5, k6, codx, cody, p2, p1 = lens.numbers("ModelParameters", count=14)
    if model != "BrownConrady" or codx or cody:
        raise common.unsupported_model(model, "BrownConrady, with no centre of distortion,")
    width = camera.number("SensorWidth")
    height = camera.number("SensorHeight")
    left, top, *cropped = _crop_window(name, (width, height), size)
    # The file's values are fractions of the sensor's width and height, measured from its corner.
    projection = common.from_half_pixel_centers(
        (fx * width, fy * height, cx * width - left, cy * height - top)
    )
    distortion = common.convert_distortion("plumb_bob", (k1, k2, p1, p2, k3, k4, k5, k6))
    return common.make_intrinsics((cropped[0], cropped[1]), projection, *distortion)
