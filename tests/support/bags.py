"""Bags as a real robot writes them, through other projects' writers."""

import io

import numpy as np
from mcap.reader import make_reader
from mcap.writer import CompressionType, Writer
from mcap_ros2.writer import Writer as Ros2Writer
from rosbags import rosbag1, rosbag2
from rosbags.typesys import Stores, get_types_from_msg, get_typestore

START_NS = 1_760_000_000 * 10**9
STORE = get_typestore(Stores.ROS2_HUMBLE)
LATCHED = {"offered_qos_profiles": "- history: 1\n  durability: 1\n"}


def clock(rate_hz, jitter_ms, seconds=6, seed=0):
    """Return stamps in seconds from a clock that runs 0.02% slow, with Gaussian jitter."""
    random = np.random.default_rng([seed, round(rate_hz)])
    count = round(seconds * rate_hz)
    return (
        random.uniform(0, 0.02)
        + np.arange(count) / rate_hz * 1.0002
        + random.normal(0, jitter_ms / 1e3, count)
    )


def robot_stamps():
    camera = clock(30, 1.5)
    joints = clock(50, 0.5)
    wheels = clock(40, 0.5)
    return {
        "colour": camera,
        "info": camera,
        "depth": camera + 0.0004,
        "lidar": clock(10, 2),
        "imu": clock(200, 0.3),
        "odom": wheels,
        "base": wheels,
        "joints": joints,
        "gripper": clock(20, 1),
        "links": joints[::2],
    }


def header(time_s, frame=""):
    sec, nanosec = divmod(START_NS + round(time_s * 1e9), 10**9)
    return {"stamp": {"sec": sec, "nanosec": nanosec}, "frame_id": frame}


def edges(time_s, *pairs):
    return {"transforms": [{"header": header(time_s, a), "child_frame_id": b} for a, b in pairs]}


def robot_messages(stamps, late_s=None):
    """Return `(log time, topic, type, fields)`, in order. Each is logged `late_s` after its stamp."""
    links = [(f"link{n}", f"link{n + 1}") for n in range(6)]

    def sensor(topic, kind, frame, **fields):
        return topic, kind, lambda t: {"header": header(t, frame), **fields}

    makers = {
        "colour": sensor("/cam/color/image_raw/compressed", "sensor_msgs/msg/CompressedImage", "eye"),
        "info": sensor("/cam/color/camera_info", "sensor_msgs/msg/CameraInfo", "eye"),
        "depth": sensor("/cam/depth/image_rect_raw", "sensor_msgs/msg/Image", "eye"),
        "lidar": sensor("/top/points", "sensor_msgs/msg/PointCloud2", "laser"),
        "imu": sensor("/imu", "sensor_msgs/msg/Imu", "imu"),
        "odom": sensor("/odom", "nav_msgs/msg/Odometry", "odom"),
        "joints": sensor("/joint_states", "sensor_msgs/msg/JointState", "", name=["elbow"]),
        "gripper": sensor("/joint_states", "sensor_msgs/msg/JointState", "", name=["finger"]),
        "base": ("/tf", "tf2_msgs/msg/TFMessage", lambda t: edges(t, ("odom", "link0"))),
        "links": ("/tf", "tf2_msgs/msg/TFMessage", lambda t: edges(t, *links)),
    }
    mounts = edges(-100, ("link6", "eye"), ("link0", "laser"))
    messages = [(0, "/tf_static", "tf2_msgs/msg/TFMessage", mounts)]
    for name, times_s in stamps.items():
        topic, kind, make = makers[name]
        logged_s = np.sort(times_s) + (late_s or {}).get(name, 0.11 if name == "lidar" else 0.01)
        messages += [(log_s, topic, kind, make(t)) for log_s, t in zip(logged_s, times_s, strict=True)]
    # A localizer post-dates its edge, and repeats it. Goals and diagnostics are not periodic.
    for t in np.arange(0, 6, 0.2):
        messages.append((t, "/tf", "tf2_msgs/msg/TFMessage", edges(t // 1 + 1, ("map", "odom"))))
    for t in np.cumsum(np.random.default_rng(1).exponential(0.3, 15)):
        messages.append((t, "/goal", "geometry_msgs/msg/PoseStamped", {"header": header(t, "map")}))
        messages.append((t, "/diagnostics", "diagnostic_msgs/msg/DiagnosticArray", {"header": header(t)}))
        messages.append((t, "/chatter", "std_msgs/msg/String", {"data": "hello"}))
    return sorted(messages, key=lambda each: each[0])


def encoded(messages, definitions=None):
    """Return `(log ns, topic, type, definition, CDR)`, as mcap-ros2-support serialises them."""
    stream = io.BytesIO()
    writer = Ros2Writer(stream, compression=CompressionType.NONE)
    schemas = {}
    for log_s, topic, kind, fields in messages:
        if kind not in schemas:
            text = (definitions or {}).get(kind) or STORE.generate_msgdef(kind, ros_version=2)[0]
            schemas[kind] = writer.register_msgdef(kind, text)
        writer.write_message(topic, schemas[kind], fields, START_NS + round(log_s * 1e9))
    writer.finish()
    stream.seek(0)
    return [
        (message.log_time, channel.topic, schema.name, schema.data, message.data)
        for schema, channel, message in make_reader(stream).iter_messages(log_time_order=False)
    ]


def write_mcap(path, rows, encoding="ros2msg", latched=(), message_encoding="cdr", **options):
    """With no `encoding`, the channels have no schema."""
    with open(path, "wb") as file:
        writer = Writer(file, **{"chunk_size": 20_000} | options)
        channels = {}
        writer.start("ros2", "test")
        for log_ns, topic, kind, definition, payload in rows:
            if topic not in channels:
                schema = writer.register_schema(kind, encoding, definition) if encoding else 0
                metadata = LATCHED if topic in latched else {}
                channels[topic] = writer.register_channel(topic, message_encoding, schema, metadata)
            writer.add_message(channels[topic], log_ns, payload, log_ns)
        writer.finish()
    return path


def write_rosbag2(folder, rows, compression=None, storage="MCAP"):
    writer = rosbag2.Writer(folder, version=9, storage_plugin=rosbag2.StoragePlugin[storage])
    if compression:
        writer.set_compression(rosbag2.CompressionMode[compression], rosbag2.CompressionFormat.ZSTD)
    with writer:
        connections = {}
        for log_ns, topic, kind, _, payload in rows:
            if topic not in connections:
                connections[topic] = writer.add_connection(topic, kind, typestore=STORE)
            writer.write(connections[topic], log_ns, payload)
    return folder


def write_rosbag1(path, rows, compression=None, definitions=None):
    """Convert the rows, with rosbags' own converter. `definitions` are those of custom types."""
    ros1 = get_typestore(Stores.ROS1_NOETIC)
    ros2 = get_typestore(Stores.ROS2_HUMBLE)
    tf = {"tf2_msgs/msg/TFMessage": "geometry_msgs/TransformStamped[] transforms"}
    for kind, text in (tf | (definitions or {})).items():
        ros1.register(get_types_from_msg(text, kind))
        ros2.register(get_types_from_msg(text, kind))
    writer = rosbag1.Writer(path)
    if compression:
        writer.set_compression(rosbag1.Writer.CompressionFormat[compression])
    with writer:
        connections = {}
        for log_ns, topic, kind, _, payload in rows:
            if topic not in connections:
                connections[topic] = writer.add_connection(topic, kind, typestore=ros1)
            writer.write(connections[topic], log_ns, ros2.cdr_to_ros1(payload, kind))
    return path
