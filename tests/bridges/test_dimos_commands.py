"""Velocity commands from DimOS, written by dimos-lcm and sent over real Zenoh."""

import math

import pytest

import tickcam
from tests.support import sims, stacks
from tickcam.bridges import Dimos
from tickcam.errors import InputError

geometry_msgs = pytest.importorskip("dimos_lcm.geometry_msgs")

KEY = "dimos/cmd_vel/geometry_msgs.Twist"
CART = """
<mujoco>
  <worldbody>
    <geom type="plane" size="0 0 1"/>
    <body name="cart" pos="0 0 0.1"><freejoint/><geom type="box" size="0.2 0.1 0.1"/></body>
  </worldbody>
</mujoco>
"""


def twist(vx=0.0, vy=0.0, wz=0.0):
    vector = geometry_msgs.Vector3
    return geometry_msgs.Twist(vector(vx, vy, 7.0), vector(8.0, 9.0, wz)).lcm_encode()


def deliver(peer, inbox, payload, command, key=KEY):
    """Send until it has arrived, since a subscription takes a moment to be known."""
    sims.eventually(lambda: peer.session.put(key, payload) or inbox.current(0) == command)


def test_a_session_follows_a_twist_until_it_expires(tmp_path):
    (tmp_path / "cart.xml").write_text(CART)
    rig = tickcam.Rig(imus={"imu": tickcam.Imu(body="cart")})
    with (
        stacks.zenoh_recorder("peer") as peer,
        Dimos(peer.endpoint, cmd_vel=True) as dimos,
        tickcam.SimSession.load(
            tmp_path / "cart.xml", rig, base="kinematic", workers=0, sinks=[dimos]
        ) as session,
    ):
        session.reset()

        def is_followed():
            peer.session.put(KEY, twist(0.4, -0.2))
            session.step()
            return session.command == (0.4, -0.2, 0)

        sims.eventually(is_followed)
        session.step(steps=1000)
        assert session.command == (0, 0, 0) and dimos.commands.faults["expired"] >= 1
        assert session.truth().T_world_body["cart"][:2, 3] == pytest.approx((0.2, -0.1), abs=0.02)


@pytest.mark.parametrize(
    "payload", [twist(math.nan), twist(wz=math.inf), twist(vy=1e9), twist(1)[:-1], b"\0" + twist(1)[1:], b""]
)
def test_a_bad_twist_stops_the_robot(payload):
    with stacks.zenoh_recorder("peer") as peer, Dimos(peer.endpoint, cmd_vel=True) as dimos:
        deliver(peer, dimos.commands, twist(0.1, 0.2, 0.3), (0.1, 0.2, 0.3))
        deliver(peer, dimos.commands, payload, (0, 0, 0))
        assert dimos.commands.faults["refused"]


def test_the_port_follows_the_domain_and_its_new_name():
    options = {"cmd_vel": True, "domain": "a", "ports": {"cmd_vel": "go"}}
    with stacks.zenoh_recorder("peer") as peer, Dimos(peer.endpoint, **options) as dimos:
        deliver(peer, dimos.commands, twist(1), (1, 0, 0), "dimos-domains/a/go/geometry_msgs.Twist")


def test_commands_are_taken_only_when_asked_for():
    with stacks.zenoh_recorder("peer") as peer, Dimos(peer.endpoint) as dimos:
        assert dimos.commands is None
    with pytest.raises(InputError, match="turns their port off"):
        Dimos(cmd_vel=True, ports={"cmd_vel": None})
