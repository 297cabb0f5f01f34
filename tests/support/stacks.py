"""A robot to publish, and stand-ins for the parts of ROS or DimOS that receive it."""

import json
from collections import defaultdict
from contextlib import contextmanager

import mujoco
import numpy as np
import zenoh
from scipy.spatial.transform import Rotation, Slerp

import tickcam
from tests.support import sims
from tickcam.transport.endpoints import free_port

OFFSET_NS = 10**10  # Of the first episode.

# A rover drifts and turns in a room while its head pans. The secret and its joint are scenery.
ROVER = """
<mujoco>
  <option timestep="0.002" gravity="0 0 0"/>
  <default><geom contype="0" conaffinity="0"/></default>
  <worldbody>
    <light directional="true" dir="1 0.3 -1" castshadow="false"/>
    <geom type="plane" size="0 0 1"/>
    <geom type="box" pos="3 0 1" euler="0 0 25" size="0.1 6 3" rgba="0.8 0.2 0.2 1"/>
    <geom type="box" pos="0 2.5 1" size="6 0.1 3" rgba="0.2 0.8 0.2 1"/>
    <geom type="sphere" pos="2 1 0.8" size="0.5"/>
    <body name="chassis" pos="0 0 1" euler="5 0 20">
      <freejoint/>
      <geom size="0.05" mass="50"/>
      <camera name="chase" mode="trackcom" pos="-1 0 0.3" xyaxes="0 -1 0 0 0 1"/>
      <body name="head" pos="0.1 0 0.1">
        <joint name="pan" axis="0 0 1"/>
        <geom size="0.02"/>
      </body>
    </body>
    <body name="secret" pos="-2.71828 -1 1">
      <joint name="secret_hinge" axis="0 0 1"/>
      <geom type="box" size="0.1 0.2 0.3"/>
    </body>
  </worldbody>
  <actuator><motor joint="pan"/></actuator>
</mujoco>
"""


def rover(xml=ROVER):
    model, data = sims.load(xml, (0.8, 0.3, 0, 0, 0, 1.2, -0.5, 2))
    data.ctrl[:] = 1e-6
    return model, data


def rig(**changes):
    """A sensor that is changed to None is left out."""
    front = sims.camera(body="head", rpy_deg=(3, 10, 0), outputs=("rgb", "depth", "range"))
    top = sims.lidar(body="chassis", pos=(0, 0.02, 0.2), rpy_deg=(0, 8, 30))
    imu = tickcam.Imu(body="chassis", pos=(0.1, 0, 0), rate_hz=50)
    return sims.rig(**{"front": front, "top": top, "imu": imu} | changes)


def body_pose(model, data, name):
    """Return `T_world_body` by MuJoCo's own kinematics."""
    own = mujoco.MjData(model)
    own.qpos = data.qpos
    mujoco.mj_kinematics(model, own)
    return matrix(own.body(name).xpos, Rotation.from_matrix(own.body(name).xmat.reshape(3, 3)))


def matrix(position, rotation):
    T = np.zeros((*np.shape(position)[:-1], 4, 4))
    T[..., :3, :3] = rotation.as_matrix()
    T[..., :3, 3] = position
    T[..., 3, 3] = 1
    return T


def moved(T, points):
    return (T[..., :3, :3] @ points[..., None])[..., 0] + T[..., :3, 3]


def xyz(vector):
    return np.array([vector.x, vector.y, vector.z])


def xyzw(quaternion):
    return np.array([*xyz(quaternion), quaternion.w])


def pose_of(pose):
    return matrix(xyz(pose.position), Rotation.from_quat(xyzw(pose.orientation)))


def ns(stamp):
    return stamp.sec * 10**9 + (stamp.nanosec if hasattr(stamp, "nanosec") else stamp.nsec)


def pixels_of(image):
    dtype, shape = {"rgb8": ("u1", (3,)), "32FC1": ("<f4", ()), "16UC1": ("<u2", ())}[image.encoding]
    pixels = np.frombuffer(bytes(image.data), dtype).reshape(image.height, image.width, *shape)
    assert image.step == pixels[0].nbytes and not image.is_bigendian
    return pixels


def points_of(cloud):
    """Decode a PointCloud2 using only its own field descriptions."""
    layout = {
        "names": [each.name for each in cloud.fields],
        "formats": [{4: "<u2", 7: "<f4"}[each.datatype] for each in cloud.fields],
        "offsets": [each.offset for each in cloud.fields],
        "itemsize": cloud.point_step,
    }
    rows = np.frombuffer(bytes(cloud.data), np.dtype(layout))
    assert (cloud.height, cloud.width, cloud.row_step) == (1, len(rows), rows.nbytes)
    assert cloud.is_dense and not cloud.is_bigendian
    return np.column_stack([rows[axis] for axis in "xyz"]), rows


class TfBuffer:
    """Like tf2's buffer: it interpolates, never extrapolates, and allows each frame one parent."""

    def __init__(self, moving, static=()):
        self.parents = {}
        self._static = {}
        self._moving = defaultdict(dict)
        for messages in (moving, static):
            for edge in (edge for message in messages for edge in message.transforms):
                parent = edge.header.frame_id
                child = edge.child_frame_id
                assert self.parents.setdefault(child, parent) == parent
                pose = (*xyz(edge.transform.translation), *xyzw(edge.transform.rotation))
                if messages is static:
                    self._static[child] = pose
                else:
                    self._moving[child][ns(edge.header.stamp)] = pose

    def at(self, root, frame, stamps_ns):
        if frame == root:
            return np.eye(4)
        if frame in self._static:
            T = matrix(self._static[frame][:3], Rotation.from_quat(self._static[frame][3:]))
        else:
            times = list(self._moving[frame])
            poses = np.array(list(self._moving[frame].values()))
            position = np.stack([np.interp(stamps_ns, times, axis) for axis in poses.T[:3]], -1)
            T = matrix(position, Slerp(times, Rotation.from_quat(poses[:, 3:]))(stamps_ns))
        return self.at(root, self.parents[frame], stamps_ns) @ T


def free_endpoint():
    return f"tcp/127.0.0.1:{free_port()}"


class ZenohRecorder:
    """A plain Zenoh session that keeps every message, as `(key, payload, attachment)`."""

    def __init__(self, session, endpoint):
        self.session = session
        self.endpoint = endpoint
        self.received = []
        self._subscriber = session.declare_subscriber(
            "**", zenoh.handlers.Callback(self._keep, indirect=False)
        )

    def _keep(self, sample):
        attachment = sample.attachment and sample.attachment.to_bytes()
        self.received.append((str(sample.key_expr), sample.payload.to_bytes(), attachment))

    def tokens(self, pattern):
        return sorted(str(reply.ok.key_expr) for reply in self.session.liveliness().get(pattern) if reply.ok)

    def wait_until_alone(self):
        """Wait until every peer has left. Their last messages have arrived by then."""
        sims.eventually(lambda: not self.session.info.transports())


@contextmanager
def zenoh_recorder(mode="router", endpoint=None, *, dial=False):
    endpoint = endpoint or free_endpoint()
    settings = {
        "mode": mode,
        "scouting": {"multicast": {"enabled": False}, "gossip": {"enabled": False}},
        "transport": {"shared_memory": {"enabled": False}},
        "listen": {"endpoints": [] if dial else [endpoint]},
        "connect": {"endpoints": [endpoint] if dial else []},
    }
    with zenoh.open(zenoh.Config.from_json5(json.dumps(settings))) as session:
        yield ZenohRecorder(session, endpoint)


class ReferenceRun:
    """A sink that keeps every sample, and steps the physics while noting the true state at each tick."""

    def __init__(self, model, data):
        self.model = model
        self.data = data
        self.samples = defaultdict(list)
        self.states = {}

    def __call__(self, name, sample):
        self.samples[name].append(sample)

    def run(self, sensors, steps):
        sensors.reset(seed=0)
        for tick in range(steps + 1):
            if tick:
                mujoco.mj_step(self.model, self.data)
                sensors.tick()
            self.states[tick * 2_000_000] = {
                **{body: body_pose(self.model, self.data, body) for body in ("chassis", "head", "secret")},
                **{field: getattr(self.data, field).copy() for field in ("qpos", "qvel")},
            }

    def pairs(self, messages, name, early_ns=0):
        """Return each message with its sample, having checked its stamp."""
        stamps = [OFFSET_NS + each.stamp.time_ns - early_ns for each in self.samples[name]]
        assert stamps and [ns(each.header.stamp) for each in messages] == stamps
        return zip(messages, self.samples[name], strict=True)

    def timed(self, messages):
        """Return each message with the state at its stamp, having checked that they come at 100 Hz."""
        times_ns = list(self.states)[::5]
        assert [ns(each.header.stamp) - OFFSET_NS for each in messages] == times_ns
        return zip(messages, map(self.states.get, times_ns), strict=True)

    def check_odometry(self, messages, root):
        for message, state in self.timed(messages):
            assert (message.header.frame_id, message.child_frame_id) == (root, "base_link")
            np.testing.assert_allclose(pose_of(message.pose.pose), state["chassis"], atol=1e-12)
            # A free joint's linear velocity is in the world, and its angular velocity in the body.
            linear = state["chassis"][:3, :3].T @ state["qvel"][:3]
            np.testing.assert_allclose(xyz(message.twist.twist.linear), linear, atol=1e-12)
            np.testing.assert_allclose(xyz(message.twist.twist.angular), state["qvel"][3:6], atol=1e-12)

    def check_joints(self, messages):
        for message, state in self.timed(messages):
            found = [list(each) for each in (message.name, message.position, message.velocity)]
            assert found == [["pan"], [state["qpos"][7]], [state["qvel"][6]]]
        assert list(messages[-1].effort) == [1e-6]

    def check_imu(self, messages):
        for message, reading in self.pairs(messages, "imu"):
            assert message.header.frame_id == "imu_frame" and message.orientation_covariance[0] == -1
            assert not any(xyzw(message.orientation))
            np.testing.assert_array_equal(xyz(message.angular_velocity), reading.angular_velocity)
            np.testing.assert_array_equal(xyz(message.linear_acceleration), reading.linear_acceleration)

    def check_clouds(self, messages):
        for message, scan in self.pairs(messages, "top", early_ns=100_000_000):
            points, rows = points_of(message)
            assert message.header.frame_id == "top_frame" and len(rows) > 1000
            np.testing.assert_array_equal(points, scan.points)
            for field, values in (("time", scan.time_s), ("ring", scan.ring), ("intensity", scan.intensity)):
                np.testing.assert_array_equal(rows[field], values)

    def check_images(self, images, infos, output):
        for (image, frame), (info, _) in zip(
            self.pairs(images, "front"), self.pairs(infos, "front"), strict=True
        ):
            np.testing.assert_array_equal(pixels_of(image), getattr(frame, output))
            assert image.header.frame_id == info.header.frame_id == "front_optical_frame"
            d, k, r, p = (
                list(getattr(info, each if hasattr(info, each) else each.upper())) for each in "dkrp"
            )
            assert (info.width, info.height, info.distortion_model, d) == (32, 24, "plumb_bob", [0] * 5)
            assert (k, r) == ([24, 0, 15.5, 0, 24, 11.5, 0, 0, 1], [1, 0, 0, 0, 1, 0, 0, 0, 1])
            assert p == [24, 0, 15.5, 0, 0, 24, 11.5, 0, 0, 0, 1, 0]

    def check_frames(self, frames, root):
        for name, frame in (("front", "front_optical_frame"), ("top", "top_frame"), ("imu", "imu_frame")):
            for sample in self.samples[name]:
                T_root_sensor = frames.at(root, frame, OFFSET_NS + sample.stamp.time_ns)
                np.testing.assert_allclose(T_root_sensor, sample.truth.T_world_sensor, atol=1e-5)
