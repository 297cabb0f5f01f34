"""The JSON that DepthAI writes from the EEPROM of a Luxonis OAK."""

import numpy as np

from tickcam.calib.calibration import Calibration
from tickcam.calib.formats import common, lens_fields
from tickcam.calib.formats.common import Cameras, Size
from tickcam.calib.formats.table import CalibTable, as_number
from tickcam.errors import InputError
from tickcam.geometry import transforms

SOCKETS_MAX = 32
# Camera names by board socket, in the order in which the cameras are returned.
_NAMES = {1: "left", 2: "right", 0: "rgb"}
_MODELS = {0: "plumb_bob", 1: "equidistant", 2: "equirectangular", 3: "radial division"}


def matches(table: CalibTable) -> bool:
    return table.has("cameraData")


def read(table: CalibTable, size: Size | None) -> Cameras:
    sockets = {}
    for entry in table.items("cameraData"):
        if not (isinstance(entry, list) and len(entry) == 2):
            raise InputError("cameraData must be a list of [socket, camera].")
        socket = int(as_number(entry[0], "cameraData"))
        sockets[socket] = CalibTable(entry[1], f"cameraData[{socket}]")
    if len(sockets) > SOCKETS_MAX:
        raise InputError(f"cameraData holds more than {SOCKETS_MAX} cameras, which no device has.")
    order = [*(each for each in _NAMES if each in sockets), *sorted(sockets.keys() - _NAMES.keys())]
    poses = _poses(sockets, order[0]) if len(order) > 1 else {}
    cameras = {}
    for socket in order:
        kind = int(sockets[socket].number("cameraType", default=0))
        lens = lens_fields.read_lens([sockets[socket]], size, model=_MODELS.get(kind, f"number {kind}"))
        cameras[_NAMES.get(socket, f"cam{socket}")] = Calibration(
            intrinsics=lens, T_rig_camera=poses.get(socket)
        )
    return cameras


def _poses(sockets: dict[int, CalibTable], first: int) -> dict[int, np.ndarray]:
    """Return `T_first_camera` by socket. Each camera may state its pose in another, in centimetres."""
    links = []
    for socket, camera in sockets.items():
        link = camera.table("extrinsics") if camera.has("extrinsics") else CalibTable({})
        target = int(link.number("toCameraSocket", default=-1))
        if target in sockets:
            offset_cm = np.array([link.table("translation").number(axis) for axis in "xyz"])
            rotation = link.numbers("rotationMatrix", count=9)
            T_target_socket = common.rigid_transform(
                rotation, offset_cm / 100, f"{link.key_path}.rotationMatrix"
            )
            links += [(target, socket, T_target_socket), (socket, target, transforms.invert(T_target_socket))]
    poses = {first: np.eye(4)} if links else {}
    for _ in sockets:  # Each pass reaches at least one more camera of the chain.
        for known, other, T_known_other in links:
            if known in poses and other not in poses:
                poses[other] = poses[known] @ T_known_other
    return poses
