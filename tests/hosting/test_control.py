import json
import mmap
import struct

import numpy as np
import pytest
import xxhash
from typer.testing import CliRunner

import tickcam
from tests.support.hosts import hosted, new_channel
from tests.support.sims import eventually, process
from tickcam.cli.main import app
from tickcam.hosting import control_files, control_layout

WRITER = """
import itertools, mmap, sys
import numpy as np
from tickcam.hosting import control_layout
with open(sys.argv[1], "r+b") as file:
    buffer = control_layout.DoubleBuffer(memoryview(mmap.mmap(file.fileno(), 0)), 0, 20_000)
for n in itertools.count(1):
    buffer.write(control_layout.ControlPacket(n, n, n, n, n, np.full(20_000, float(n))))
"""


@pytest.fixture
def puck(puck, tmp_path):
    """With no camera or lidar, a host starts sooner."""
    (rig := tmp_path / "rig.yaml").write_text("imus: {imu: {body: puck, rate_hz: 10}}")
    return rig, puck[1]


def run_here(puck, channel, *options):
    """A run that ends by itself needs no process of its own."""
    command = ["run", puck[0], "--model", puck[1], "--workers", "0", "--control", channel, *options]
    return CliRunner().invoke(app, list(map(str, command)))


def test_no_packet_is_torn_even_by_a_writer_that_is_killed(tmp_path):
    (path := tmp_path / "buffer").write_bytes(bytes(2 * control_layout.DoubleBuffer.slot_bytes(20_000)))
    with path.open("r+b") as file:
        memory = memoryview(mmap.mmap(file.fileno(), 0))
    buffer = control_layout.DoubleBuffer(memory, 0, 20_000)
    last = 0
    with process("-c", WRITER, path):
        for _ in range(300):
            packet = eventually(lambda: buffer.newest(last))  # noqa: B023
            assert packet.sequence > last and set(packet[:-1]) == set(packet.values[::97]) == {
                packet.sequence
            }
            last = packet.sequence
    last = buffer.newest().sequence
    buffer.write(control_layout.ControlPacket(last + 1, 0, 0, 0, 0, np.zeros(20_000)))
    memory[(last + 1) % 2 * len(memory) // 2 + 100_000] ^= 1
    assert buffer.newest().sequence == last


def test_lockstep_applies_each_action_on_the_tick_that_it_answers(puck):
    with hosted(*puck, "--seconds", "0.4", control=True) as host:
        with tickcam.ControlChannel(host.channel) as channel:
            assert (channel.joint_names, channel.ctrl_names, channel.period_s) == (
                ("float",),
                ("x", "y"),
                0.02,
            )
            speed = 0.0
            ticks = []
            for seen in channel:
                assert (len(seen.qpos), len(seen.qvel), len(seen.sensordata)) == (7, 6, 3)
                assert (
                    seen.qvel[0] == pytest.approx(speed, abs=1e-12) and seen.time_ns == seen.tick * 2 * 10**6
                )
                ticks.append(seen.tick)
                channel.act([force := np.sin(seen.tick), 0])
                speed += force / 2 * 0.02
            with pytest.raises(tickcam.TickcamError, match="has ended"):
                channel.observe()
        assert ticks == list(range(0, 201, 10)) and host.wait(60) == 0
    assert not list(control_files.channel_path(host.channel).parent.glob(f"{host.channel}*"))


def test_a_reset_voids_older_actions_and_a_new_policy_takes_over(puck):
    with hosted(*puck, control=True) as host, tickcam.SimClient(host.endpoint) as sim:
        with tickcam.ControlChannel(host.channel) as channel:
            with pytest.raises(tickcam.TickcamError, match=r"observe\(\) first"):
                channel.act([0, 0])
            with pytest.raises(tickcam.TickcamError, match="Another policy"):
                tickcam.ControlChannel(host.channel)
            channel.observe()
            with pytest.raises(tickcam.TickcamError, match="ctrl must be 2"):
                channel.act([1, 2, 3])
            sim.reset()
            channel.act([100, 0])
            assert (sim.truth().tick, sim.truth().tick) == (0, 0)
        with tickcam.ControlChannel(host.channel) as channel:
            assert channel.observe().episode == 1
            channel.act([0, 2])
            np.testing.assert_allclose(channel.observe().qvel[:2], [0, 0.02], atol=1e-12)
            twin = run_here(puck, host.channel)
            assert "Another simulation" in twin.stderr and twin.exit_code == 2
            host.kill()
            with pytest.raises(tickcam.TickcamError, match="has failed"):
                channel.observe()
        with pytest.raises(tickcam.TickcamError, match="No simulation opened"):
            tickcam.ControlChannel(host.channel, timeout_s=0.1)
    for left in control_files.channel_path(host.channel).parent.glob(f"{host.channel}*"):
        left.unlink()


def test_live_runs_on_and_takes_actions_from_a_program_that_knows_only_the_layout(puck):
    with (
        hosted(*puck, "--mode", "live", control=True) as host,
        tickcam.ControlChannel(host.channel) as channel,
    ):
        eventually(lambda: channel.observe().tick > 30)
        with control_files.channel_path(host.channel).open("r+b") as file:
            memory = mmap.mmap(file.fileno(), 0)
        magic, version, length, ended = struct.unpack_from("<8sIIQ", memory)
        assert (magic, version, ended) == (b"TICKCTRL", 1, 0)
        assert json.loads(memory[24 : 24 + length])["nq"] == 7
        actions = 24 + length + 2 * (48 + 8 * 16)
        body = struct.pack("<QQqqq2d", 1, struct.unpack_from("<Q", memory, 24 + length)[0], 0, 0, 0, 0, 6)
        memory[actions + 64 :] = body + struct.pack("<Q", xxhash.xxh3_64_intdigest(body))
        eventually(lambda: channel.observe().qvel[1] > 0)
        a = channel.observe()
        b = channel.observe()
        assert (b.qvel[1] - a.qvel[1]) / (b.time_ns - a.time_ns) * 1e9 == pytest.approx(3)
        channel.close()
        memory[8] = 2
        with pytest.raises(tickcam.TickcamError, match="version 2"):
            tickcam.ControlChannel(host.channel)


def test_lockstep_gives_up_on_a_policy_that_never_comes(puck):
    result = run_here(puck, new_channel(), "--control-timeout", "0.1")
    assert "No policy answered" in result.stderr and result.exit_code == 1
