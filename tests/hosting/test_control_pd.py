"""PD targets and velocity commands on the control channel. Both of its ends take turns in this process."""

import json
import math
import mmap
import struct
from contextlib import contextmanager

import mujoco
import numpy as np
import pytest
import xxhash

import tickcam
from tests.support.hosts import new_channel
from tickcam.hosting import control_files, joint_hold
from tickcam.hosting.control_server import ControlServer
from tickcam.hosting.loop import SimLoop
from tickcam.sim.kinematic.inbox import CommandInbox

# The door is scenery. The actuators are in another order than their joints, and the finger's is on a tendon.
MODEL = """
<mujoco>
  <default>
    <geom type="capsule" size="0.02" fromto="0 0 0 0.3 0 0" contype="0"/>
    <joint axis="0 1 0"/>
  </default>
  <worldbody>
    <body name="door"><joint name="door" axis="0 0 1"/><geom/></body>
    <body name="arm">
      <joint name="shoulder" range="-170 170"/><geom/>
      <body pos="0.3 0 0">
        <joint name="elbow"/><geom/>
        <body name="hand" pos="0.3 0 0"><joint name="finger" damping="0.1"/><geom/></body>
      </body>
    </body>
  </worldbody>
  <tendon><fixed name="finger"><joint joint="finger" coef="1"/></fixed></tendon>
  <actuator>
    <motor name="door" joint="door"/>
    <position name="elbow" joint="elbow" kp="70" kv="0.3" gear="2"/>
    <motor name="finger" tendon="finger"/>
    <motor name="shoulder" joint="shoulder" gear="-3"/>
  </actuator>
</mujoco>
"""


class Host:
    def __init__(self, session, server, name):
        self.session = session
        self.server = server
        self.name = name
        loop = SimLoop(
            session, control=joint_hold.pd_hold(session.model, session.data), control_server=server
        )
        self.steps = loop.run(math.inf, seed=0)
        next(self.steps)

    def step(self, count=10):
        for _ in range(count):
            next(self.steps)


@contextmanager
def both_ends(timeout_s=1):
    name = new_channel()
    rig = tickcam.Rig(imus={"imu": tickcam.Imu(body="hand", rate_hz=1)})
    with (
        tickcam.SimSession.load(mujoco.MjModel.from_xml_string(MODEL), rig, workers=0) as session,
        ControlServer(name, 50, timeout_s) as server,
    ):
        host = Host(session, server, name)
        with tickcam.ControlChannel(name, timeout_s=1) as channel:
            yield host, channel


def test_pd_targets_give_their_torque_at_each_step_through_any_motor_or_servo():
    twin = mujoco.MjModel.from_xml_string(MODEL)
    twin.opt.disableflags |= mujoco.mjtDisableBit.mjDSBL_ACTUATION.value
    state = mujoco.MjData(twin)
    random = np.random.default_rng(0)
    kp = np.array([8, 30])
    kd = np.array([0.2, 1])
    clipped = []
    with both_ends() as (host, channel):
        assert channel.motor_names == ("elbow", "shoulder")
        assert [motor.range for motor in channel.motors] == [None, pytest.approx(np.radians([-170, 170]))]
        for _ in range(30):
            seen = channel.observe()
            np.testing.assert_allclose(seen.q, state.qpos[[2, 1]], atol=1e-9)
            np.testing.assert_allclose(seen.dq, state.qvel[[2, 1]], atol=1e-9)
            np.testing.assert_allclose(seen.torque, state.qfrc_applied[[2, 1]], atol=1e-9)
            q, dq, extra = random.uniform(-0.5, 0.5, (3, 2))
            ctrl = [0, 99, 0.4, 99] if seen.tick == 0 else None
            channel.act_pd(q, kp, kd, dq=dq, torque=extra, torque_max=6, ctrl=ctrl)
            host.step()
            for _ in range(10):
                torque = kp * (q - state.qpos[[2, 1]]) + kd * (dq - state.qvel[[2, 1]]) + extra
                clipped.append(np.abs(torque).max() > 6)
                state.qfrc_applied[[2, 1, 3]] = *np.clip(torque, -6, 6), 0.4
                mujoco.mj_step(twin, state)
    assert 0.1 < np.mean(clipped) < 0.9


def test_pd_targets_last_until_a_plain_action_or_a_new_episode():
    with both_ends() as (host, channel):

        def torque_after_a_period():
            host.step()
            return channel.observe().torque[1]

        channel.observe()
        channel.keep()
        assert torque_after_a_period() < -0.1 and not host.server.has_action  # The host still holds it up.
        channel.act_pd(0, 0, 0, torque=1.5)
        assert torque_after_a_period() == pytest.approx(1.5)
        channel.keep()
        assert torque_after_a_period() == pytest.approx(1.5)
        channel.act([0, 0, 0, 1])
        assert torque_after_a_period() == pytest.approx(-3)
        channel.act_pd(0, 0, 0, torque=1.5)
        host.step(1)
        host.session.reset()
        host.server.start_episode()
        assert channel.observe().episode == 1
        channel.keep()
        assert torque_after_a_period() < -0.1


def test_a_live_host_that_is_late_loses_no_action_to_keep():
    with both_ends(timeout_s=None) as (host, channel):
        channel.observe()
        channel.act_pd(0, 0, 0, torque=1.5)
        channel.keep()
        channel.keep()
        host.step()
        assert channel.observe().torque[1] == pytest.approx(1.5)


def slot(sequence, answers, *values):
    body = struct.pack(f"<QQqqq{len(values)}d", sequence, answers, 0, 0, 0, *values)
    return body + struct.pack("<Q", xxhash.xxh3_64_intdigest(body))


@pytest.mark.parametrize("timeout_s", [1, None], ids=["lockstep", "live"])
def test_a_policy_that_ignores_the_extension_takes_over_from_one_that_used_it(timeout_s):
    with both_ends(timeout_s) as (host, channel):
        for _ in range(3):
            channel.observe()
            channel.act_pd(0, 0, 0, torque=1.5)
            host.step()
        with control_files.channel_path(host.name).open("r+b") as file:
            memory = mmap.mmap(file.fileno(), 0)
        first_action = slot(1, 4, 0, 0, 0, 1)
        memory[-len(first_action) :] = first_action
        host.step()
        assert channel.observe().torque[1] == pytest.approx(-3)


def test_a_host_that_has_no_extension_is_observed_and_driven():
    name = new_channel()
    names = {"joint_names": ["a"], "ctrl_names": ["b"]}
    text = json.dumps({"nq": 1, "nv": 1, "nsensordata": 0, "period_s": 0.02, **names}).encode()
    header = struct.pack("<8sIIQ", b"TICKCTRL", 1, len(text), 0)
    path = control_files.channel_path(name)
    path.write_bytes(header + text + bytes(64) + slot(1, 0, 0.25, -2) + bytes(2 * 56))
    try:
        with control_files.open_locked(path), tickcam.ControlChannel(name, timeout_s=1) as channel:
            seen = channel.observe()
            assert (*seen.qpos, *seen.qvel, *seen.command) == (0.25, -2, 0, 0, 0)
            channel.act([7])
            assert path.read_bytes().endswith(slot(1, 1, 7))
            with pytest.raises(tickcam.TickcamError, match=r"has no keep\(\). Upgrade it"):
                channel.keep()
    finally:
        path.unlink()
        path.with_suffix(".policy").unlink(missing_ok=True)


def test_an_observation_has_the_velocity_command_until_that_expires_or_is_refused():
    with both_ends() as (host, channel):
        host.session.follow(inbox := CommandInbox("the test", timeout_s=0.05))
        commands = []
        for period in range(8):
            commands.append(tuple(channel.poll().command))
            assert channel.poll() is None
            if period in (0, 4, 5):
                inbox.put(0.5, -0.1, math.nan if period == 5 else 0.3)
            channel.keep()
            host.step()
    moving = (0.5, -0.1, 0.3)
    still = (0, 0, 0)
    assert commands == [still, moving, moving, still, still, moving, still, still]


def test_poll_returns_the_last_observation_and_then_reports_the_end():
    with both_ends() as (host, channel):
        channel.close()
        late = tickcam.ControlChannel(host.name)
    with late:
        assert late.poll().tick == 0
        with pytest.raises(tickcam.TickcamError, match="has ended"):
            late.poll()


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ({"q": [1, 2, 3]}, "q must be 2 numbers"),
        ({"dq": math.nan}, "dq must be finite"),
        ({"kp": "stiff"}, "kp must be 2 numbers"),
        ({"kd": [1, -1]}, "kd must be 0 or more, not -1"),
        ({"ctrl": [0]}, "ctrl must be 4 numbers"),
    ],
)
def test_bad_pd_targets_are_refused_before_they_are_sent(arguments, words):
    with both_ends() as (host, channel):
        channel.observe()
        with pytest.raises(tickcam.TickcamError, match=words):
            channel.act_pd(**{"q": 0, "kp": 1, "kd": 1} | arguments)
        assert host.server.poll() is not None


@pytest.mark.parametrize(("kind", "torque", "words"), [(1, math.nan, "not finite"), (7, 1, "no known kind")])
def test_a_program_that_knows_only_the_layout_uses_the_extension(kind, torque, words):
    with both_ends() as (host, _):
        with control_files.channel_path(host.name).with_suffix(".extension").open("r+b") as file:
            memory = mmap.mmap(file.fileno(), 0)
        observation_bytes = 48 + 8 * (3 + 4 + 2)

        def answer(sequence, kind, torque):
            values = (kind, *[0] * 4, *[0] * 8, 0, torque, 9, 9)
            action = slot(sequence, sequence, *values)
            memory.seek(2 * observation_bytes + sequence % 2 * len(action))
            memory.write(action)

        answer(1, 1, 1.5)
        host.step()
        sequence, answers, *_, shoulder_torque = struct.unpack_from("<QQqqq9d", memory)
        assert (sequence, answers, shoulder_torque) == (2, 1, pytest.approx(1.5))
        answer(2, kind, torque)
        with pytest.raises(tickcam.TickcamError, match=words):
            host.step()
