"""DimOS's LCM encoding: the type's fingerprint, array lengths, then big-endian fields."""

import struct

import numpy as np
from numpy.typing import ArrayLike

from tickcam.bridges import messages
from tickcam.bridges.stamp_clock import SECOND_NS
from tickcam.errors import ProtocolError

POSE = "geometry_msgs.PoseStamped"
TWIST = "geometry_msgs.Twist"
# By the kind of stream.
TYPES = {
    "tf": "tf2_msgs.TFMessage",
    "odom": "nav_msgs.Odometry",
    "joint_states": "sensor_msgs.JointState",
    "image": "sensor_msgs.Image",
    "camera_info": "sensor_msgs.CameraInfo",
    "points": "sensor_msgs.PointCloud2",
    "imu": "sensor_msgs.Imu",
}
_FINGERPRINTS = {
    POSE: "6a82696458c279a0",
    TWIST: "2e7c07d7cdf7e027",
    "tf2_msgs.TFMessage": "c2b8a1c33a8923ec",
    "nav_msgs.Odometry": "94e17f94648cf0e4",
    "sensor_msgs.JointState": "ccefa8a492b967e3",
    "sensor_msgs.Image": "535cface1f4f5717",
    "sensor_msgs.CameraInfo": "afb501b00707a02a",
    "sensor_msgs.PointCloud2": "f5eb3da1c2853175",
    "sensor_msgs.Imu": "31ab205c8dd57aa8",
}
_FALSE = b"\0"
_TRUE = b"\1"
_NO_COVARIANCE_3 = bytes(8 * 9)
_TWIST_LAYOUT = struct.Struct(">8s6d")

_Part = bytes | memoryview


def encode(type_name: str, content: messages.MessageBody, stamp_ns: int) -> bytes:
    """Encode `content` as that type. Odometry may also be encoded as `POSE`, which keeps only its pose."""
    return b"".join([bytes.fromhex(_FINGERPRINTS[type_name]), *_parts(type_name, content, stamp_ns)])


def decode_twist(payload: bytes) -> tuple[float, float, float]:
    """Return the part of a Twist that a ground robot can follow: vx, vy and wz."""
    if len(payload) != _TWIST_LAYOUT.size or not payload.startswith(bytes.fromhex(_FINGERPRINTS[TWIST])):
        raise ProtocolError(f"A message of {len(payload)} bytes is no {TWIST} in LCM.")
    _, vx, vy, _, _, _, wz = _TWIST_LAYOUT.unpack(payload)
    return vx, vy, wz


def _ints(*values: int) -> bytes:
    return struct.pack(f">{len(values)}i", *values)


def _floats(values: ArrayLike) -> bytes:
    return np.asarray(values, ">f8").tobytes()


def _text(text: str) -> bytes:
    data = text.encode() + b"\0"
    return _ints(len(data)) + data


def _pose(pose: tuple[float, ...]) -> bytes:
    return struct.pack(">7d", *pose[:3], *pose[4:], pose[3])


def _parts(type_name: str, content: messages.MessageBody, stamp_ns: int) -> list[_Part]:
    def header(frame: str) -> bytes:
        return _ints(0, *divmod(stamp_ns, SECOND_NS)) + _text(frame)

    match content:
        case messages.ImageMsg(frame, pixels):
            layout = _ints(*pixels.shape[:2]), _text(content.encoding), _FALSE, _ints(pixels[0].nbytes)
            return [_ints(pixels.nbytes), header(frame), *layout, pixels.data]
        case messages.CameraInfoMsg(frame, lens):
            model, coefficients = content.distortion()
            optics = _text(model), *map(_floats, (coefficients, *content.matrices()))
            full_image = _ints(0, 0), _ints(0, 0, 0, 0), _FALSE  # No binning, and no region of interest.
            return [
                _ints(len(coefficients)),
                header(frame),
                _ints(lens.height, lens.width),
                *optics,
                *full_image,
            ]
        case messages.PointCloudMsg(frame, points):
            fields = [_text(name) + struct.pack(">iBi", *place) for name, *place in messages.POINT_FIELDS]
            data = content.packed()
            layout = (
                _ints(1, len(points)),
                b"".join(fields),
                _FALSE,
                _ints(messages.POINT_DTYPE.itemsize, len(data)),
            )
            return [_ints(len(fields), len(data)), header(frame), *layout, data.data, _TRUE]
        case messages.ImuMsg(frame, angular, linear):
            orientation = _floats((0, 0, 0, 0)), _floats(messages.NO_ESTIMATE)
            vectors = _floats(angular), _NO_COVARIANCE_3, _floats(linear), _NO_COVARIANCE_3
            return [header(frame), *orientation, *vectors]
        case messages.OdometryMsg((parent, child, pose), twist, pose_covariance, twist_covariance):
            if type_name == POSE:
                return [header(parent), _pose(pose)]
            return [
                header(parent),
                _text(child),
                _pose(pose),
                _floats(pose_covariance),
                _floats(twist),
                _floats(twist_covariance),
            ]
        case messages.JointStateMsg(names):
            return [_ints(*[len(names)] * 4), header(""), *map(_text, names), *map(_floats, content[1:])]
        case messages.TfMsg(edges):
            stamped = [header(parent) + _text(child) + _pose(pose) for parent, child, pose in edges]
            return [_ints(len(edges)), *stamped]
    raise AssertionError(f"DimOS has no message for {type(content).__name__}.")
