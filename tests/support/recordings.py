"""Makes small recordings, and reads and alters them with nothing but the `mcap` package and the manual."""

import sys
from collections import defaultdict

import msgpack
import mujoco
import numpy as np
import xxhash
import zstandard
from mcap.reader import make_reader
from mcap.writer import Writer
from mcap_ros2.decoder import DecoderFactory

import tickcam
from tests.support import sims
from tickcam.bridges import Mcap

LOG = "/_tickcam/log"
SAMPLE = sims.ROOT / "tests/samples/recording-v1.mcap"
DRIVEN = sims.CART.replace('<joint type="slide"', '<joint name="rail" type="slide"').replace(
    "</mujoco>", '<actuator><motor joint="rail"/></actuator></mujoco>'
)


def small_lidar(**fields):
    grid = tickcam.LidarGrid(columns=48, rows=4, elevation_span_deg=(-30, 10))
    return sims.lidar(**{"preset": None, "pattern": grid, "rate_hz": 20} | fields)


def full_rig():
    return sims.rig(
        front=sims.camera(outputs=("rgb", "depth", "range"), readout_s=0.01, noise=tickcam.CameraNoise()),
        late=sims.camera(rate_hz=25, latency_s=0.03),
        still=sims.camera(rate_hz=None, noise=tickcam.CameraNoise()),
        top=small_lidar(noise=tickcam.LidarNoise()),
        imu=tickcam.Imu(body="cart", rate_hz=100, noise=tickcam.ImuNoise()),
    )


def drive(session, steps):
    for _ in range(steps):
        session.step([np.sin(40 * session.data.time)])


def eventful(session):
    """Two episodes, with captures, an obstacle that is added while a sample is on its way, and a jump."""
    session.reset(seed=3)
    session.data.qvel[1] = 3
    session.restore(session.snapshot())
    drive(session, 25)
    session.add_obstacle(tickcam.Obstacle(name="crate", pos=(2, -0.5, 1), size=(0.2, 0.2, 0.2)))
    drive(session, 30)
    session.sensors.capture(["still", "front"])
    session.data.qpos[0] += 0.5
    session.sensors.capture("still")
    drive(session, 25)


def record(path, script, rig=None, *, xml=DRIVEN, options=None, **keywords):
    """Return the `(name, sample)` that the run's own sink got."""
    samples = []
    keywords = {"workers": 0} | keywords
    with Mcap(path, **options or {}) as recorder:
        sinks = [recorder, lambda *pair: samples.append(pair)]
        model = mujoco.MjSpec.from_string(xml)
        with tickcam.SimSession.load(model, rig or sims.rig(), sinks=sinks, **keywords) as session:
            script(session)
    return samples


def plain(steps=60):
    def script(session):
        session.data.qvel[:] = 0.1, 3
        session.sensors.reset(seed=0)
        drive(session, steps)

    return script


def fingerprints(samples):
    return sorted(((name, *sims.fingerprint(sample)) for name, sample in samples), key=repr)


def decoded(path):
    """Return each topic's messages, as mcap-ros2-support reads them."""
    topics = defaultdict(list)
    with open(path, "rb") as file:
        for _, channel, _, message in make_reader(file, True, [DecoderFactory()]).iter_decoded_messages():
            topics[channel.topic].append(message)
    return dict(topics)


def log_of(path):
    return [msgpack.unpackb(message.data) for message in decoded(path)[LOG]]


def rewrite(source, target, *, message=None, entry=None, manifest=None, version="1"):
    """Copy a recording. `message(topic, n, bytearray)` may edit one, or return False to leave it out.

    `entry(dict)` may edit a record of the log, and `manifest(dict, record)` the manifest of a world.
    """
    with open(source, "rb") as file, open(target, "wb") as out:
        reader = make_reader(file)
        writer = Writer(out)
        channels = {}
        counts = defaultdict(int)
        pieces = {each.name.removeprefix("tickcam/"): each.data for each in reader.iter_attachments()}
        writer.start("ros2")
        for schema, channel, each in reader.iter_messages():
            if channel.id not in channels:
                kind = writer.register_schema(schema.name, schema.encoding, schema.data)
                channels[channel.id] = writer.register_channel(channel.topic, "cdr", kind, channel.metadata)
            data = bytearray(each.data)
            if channel.topic == LOG:
                data = _edited(data, entry, manifest, pieces)
            counts[channel.topic] += 1
            if not message or message(channel.topic, counts[channel.topic] - 1, data) is not False:
                writer.add_message(channels[channel.id], each.log_time, bytes(data), each.publish_time)
        for name, data in pieces.items():
            writer.add_attachment(0, 0, f"tickcam/{name}", "application/zstd", data)
        writer.add_metadata("tickcam", {"version": version})
        writer.finish()
    return target


def _edited(data, entry, manifest, pieces):
    record = msgpack.unpackb(data[16:])
    if entry:
        entry(record)
    if manifest and record["type"] == "world":
        content = msgpack.unpackb(b"".join(zstandard.decompress(pieces[each]) for each in record["manifest"]))
        manifest(content, record)
        piece = msgpack.packb(content)
        record["manifest"] = [xxhash.xxh3_128_hexdigest(piece)]
        pieces[record["manifest"][0]] = zstandard.compress(piece)
    content = msgpack.packb(record)
    return data[:12] + len(content).to_bytes(4, "little") + content


def from_another_mujoco(record):
    if record["type"] == "world":
        record.update(mujoco="3.0.0", model=record["manifest"])


def from_another_renderer(record):
    if record["type"] == "answer":
        record["ready"]["renderer"]["hardware"] = "abacus"
        record["ready"]["checksum"] = 0


if __name__ == "__main__":  # Records until it is stopped or fails. It pauses for good after so many steps.
    try:
        record(
            sys.argv[1],
            lambda session: (plain(int(sys.argv[2]))(session), print("paused", flush=True), input()),
        )
    except tickcam.TickcamError as error:
        sys.exit(str(error))
