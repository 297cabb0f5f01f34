"""The RealSense Viewer's calibration table."""

import re

from tickcam.calib.calibration import Calibration
from tickcam.calib.formats import common
from tickcam.calib.formats.common import Cameras, Size
from tickcam.calib.formats.table import CalibTable


def matches(table: CalibTable) -> bool:
    return table.has("rectified.0.fx")


def read(table: CalibTable, size: Size | None) -> Cameras:
    """Return the rectified depth camera at each resolution, by names such as `848x480`."""
    cameras = {}
    for key in table.content:
        if found := re.fullmatch(r"(rectified\.\d+\.)fx", str(key).lower()):
            keys = ("width", "height", "fx", "fy", "ppx", "ppy")
            width, height, *projection = (table.number(found[1] + each) for each in keys)
            if width and height and projection[0]:  # Unused rows hold zeros.
                lens = common.make_intrinsics((width, height), projection)
                cameras[f"{lens.width}x{lens.height}"] = Calibration(intrinsics=lens)
    return cameras
