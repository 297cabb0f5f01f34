import json
import math
import os
import pty
import re
import select
import signal
import subprocess
import sys
import termios

import numpy as np
import pytest
import zenoh
from mcap.reader import make_reader
from typer.testing import CliRunner

import tickcam
from tests.support.hosts import hosted
from tests.support.sims import eventually, process
from tickcam.cli.main import app
from tickcam.hosting.loop import SimLoop
from tickcam.hosting.waypoint_files import Waypoint, read_waypoints
from tickcam.hosting.waypoints import WaypointFollower

# A cart faces a wall whose near side is at x = 3.
MODEL = """
<mujoco>
  <option timestep="0.01"/>
  <worldbody>
    <geom type="plane" size="1 1 1"/>
    <geom type="box" pos="3.1 0 1" size="0.1 9 1"/>
    <body name="cart" pos="0 0 0.1"><freejoint/><geom type="box" size="0.2 0.15 0.1"/></body>
  </worldbody>
</mujoco>
"""


@pytest.fixture(scope="module")
def cart(tmp_path_factory):
    """The paths of a rig and its model."""
    folder = tmp_path_factory.mktemp("cart")
    (folder / "rig.json").write_text(json.dumps({"imus": {"imu": {"body": "cart", "rate_hz": 10}}}))
    (folder / "model.xml").write_text(MODEL)
    return folder / "rig.json", folder / "model.xml"


def run(cart, *options):
    rig, model = cart
    return CliRunner().invoke(app, list(map(str, ["run", rig, "--model", model, "--workers", 0, *options])))


def ros_messages(path):
    """The log is left out, since it names the run and its worker."""
    with path.open("rb") as file:
        messages = make_reader(file).iter_messages()
        return [
            (channel.topic, each.data) for _, channel, each in messages if channel.topic != "/_tickcam/log"
        ]


def moved_m(sim, steps=100):
    before = sim.truth().T_world_body["cart"][0, 3]
    sim.step(steps)
    return sim.truth().T_world_body["cart"][0, 3] - before


def test_a_clients_command_expires_and_bad_ones_stop_the_robot_but_not_the_run(cart, caplog):
    with hosted(*cart, "--base", "kinematic", "--paused") as host, tickcam.SimClient(host.endpoint) as sim:
        sim.drive(np.float32(0.5), 0, 0)
        assert moved_m(sim, 200) == pytest.approx(0.25, abs=1e-3)
        assert "expired during step()" in caplog.text
        sim.drive(-0.5, expires_s=1.5)
        assert moved_m(sim, 200) == pytest.approx(-0.75, abs=1e-3)
        for _ in range(5):
            sim.drive(0.5)
            sim.step(40)
        sim.drive()
        sim.step(10)
        assert sim.truth().T_world_body["cart"][0, 3] == pytest.approx(0.5, abs=1e-3)

        for bad in ({"vx": math.nan}, {"wz": 1e30}, {"vy": 10**400}, {"vx": "fast"}, {"expires_s": math.inf}):
            sim.drive(1, expires_s=60)
            with pytest.raises(tickcam.TickcamError, match=next(iter(bad))):
                sim.drive(**bad)
            assert moved_m(sim) == pytest.approx(0, abs=1e-6)

        settings = {"mode": "client", "connect": {"endpoints": [host.endpoint]}}
        settings["scouting"] = {"multicast": {"enabled": False}}
        with zenoh.open(zenoh.Config.from_json5(json.dumps(settings))) as other:
            for payload in (b'{"vx": NaN}', b'{"vx": 1', b"\x93\x01", b'{"vx": 1e300}'):
                sim.drive(1, expires_s=60)
                (reply,) = other.get("tickcam/sim/v1/control/drive", payload=payload, timeout=60)
                assert reply.err
                assert moved_m(sim) == pytest.approx(0, abs=1e-6)

        renewing = (
            "import tickcam, sys\nsim = tickcam.SimClient(sys.argv[1])\n"
            "while True: sim.drive(-0.5); print(flush=True)"
        )
        with process("-c", renewing, host.endpoint) as client:
            client.stdout.readline()
            assert moved_m(sim, 20) < -0.05
        sim.step(100)
        assert moved_m(sim) == pytest.approx(0, abs=1e-6)

        sim.drive(1, expires_s=60)
        sim.reset()
        assert moved_m(sim) == pytest.approx(0, abs=1e-6)
        sim.stop()
        printed, logged = host.communicate(timeout=60)
    assert host.returncode == 0
    assert re.search("Velocity commands from a client: 9 refused, [34] expired", printed)
    assert "vx must be a finite number, not nan" in logged and "No command has come for 0.5" in logged


def test_a_client_is_told_when_nothing_could_obey(cart):
    with hosted(*cart, "--paused") as host, tickcam.SimClient(host.endpoint) as sim:
        with pytest.raises(tickcam.TickcamError, match=r"Nothing could obey it.*--base kinematic"):
            sim.drive(1)
        sim.step()


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--waypoints", "route.csv"], "Nothing could obey --waypoints"),
        (["--keyboard"], "Nothing could obey --keyboard"),
        (["--ros2", "--cmd-vel"], "Nothing could obey --cmd-vel"),
        (["--base", "kinematic", "--cmd-vel"], "give --ros2, --rclpy or --dimos"),
        (["--base", "kinematic", "--waypoints", "route.csv", "--keyboard"], "leave out --keyboard"),
        (["--base", "kinematic", "--waypoints", "route.csv"], "Cannot read route.csv"),
    ],
)
def test_options_that_cannot_work_together_are_refused(cart, options, cause):
    result = run(cart, *options)
    assert result.exit_code == 2 and cause in result.output


def test_it_follows_waypoints_in_straight_lines_and_turns_to_the_last(cart):
    follower = WaypointFollower(
        [Waypoint(1, 0), Waypoint(1, 2, speed_m_s=1), Waypoint(0, 2, math.radians(-90))]
    )
    with tickcam.SimSession.load(cart[1], cart[0], base="kinematic", workers=0) as session:
        loop = SimLoop(session, control=None, driver=follower)
        path = np.array([[*session.data.qpos, *session.data.qvel[:2]] for _ in loop.run(5000, 0)])
    x, y, _, qw, _, _, qz, vx, vy = path.T
    assert (follower.reached, follower.missed) == (3, [])
    assert np.min([abs(y), abs(x - 1), abs(y - 2)], axis=0).max() < 0.05
    assert all(np.hypot(x - each.x_m, y - each.y_m).min() <= 0.02 for each in follower.waypoints)
    assert (x[-1], y[-1]) == pytest.approx((0, 2), abs=0.02)
    assert math.remainder(2 * math.atan2(qz[-1], qw[-1]), math.tau) == pytest.approx(-math.pi / 2, abs=0.02)
    assert (vx.min(), vx.max(), vy.max()) == pytest.approx((-0.5, 0.5, 1), abs=0.01)


def test_a_run_ends_at_its_last_waypoint_reports_one_behind_a_wall_and_repeats(cart, tmp_path):
    route = tmp_path / "route.csv"
    route.write_text("x,y,speed\n1,0,2\n5,0,2\n2,0,2\n")
    recordings = [tmp_path / name for name in ("first.mcap", "second.mcap")]
    for recording in recordings:
        result = run(cart, "--base", "kinematic", "--waypoints", route, "--record", recording)
    assert result.exit_code == 1
    assert "Gave up waypoint 2, (5, 0): at (2.79, " in result.output
    assert "Waypoints reached: 2 of 3." in result.output
    first, second = map(ros_messages, recordings)
    assert len(first) > 1000 and first == second


@pytest.mark.parametrize(
    "text",
    [
        "1.5, -2\n3 4 # The door.\n",
        "# x y\n1.5e+00 -2\n3\t4\n\n",
        "My route;;\r\nname;X (m);Y (m)\r\nhall;1,5;\N{MINUS SIGN}2\r\n;;\r\ndoor;3;4;\r\n",
        'y,x,z,yaw_deg\n"-2","1.5",0.3,\n4,3,0.3,\n',
        "(1.5, -2),\n(3, 4)",
        "[[1.5, -2], {'x': 3, 'y': 4,}]",
        "# A route.\nwaypoints:\n  - [1.5, -2]\n  - {x: 3, y: 4}\n",
    ],
)
@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_waypoints_are_read_as_people_write_them(text, encoding, tmp_path):
    (tmp_path / "route").write_bytes(text.encode(encoding))
    assert read_waypoints(tmp_path / "route") == [Waypoint(1.5, -2), Waypoint(3, 4)]


def test_headings_and_speeds_are_read_with_their_units(tmp_path):
    (tmp_path / "route").write_text("x,y,Heading (°),speed (m/s)\n1,2,90,\n3,4,,0.2\n", "utf-8")
    assert read_waypoints(tmp_path / "route") == [Waypoint(1, 2, math.pi / 2), Waypoint(3, 4, None, 0.2)]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "empty"),
        ("x,y\n", "no waypoints"),
        ("1,2\n1,2,90", "line 2 .* name the columns"),
        ("x,y\n1,5,2,5", "semicolons"),
        ("x,y,yaw\n1,2,3", "unit of 'yaw'"),
        ("x (cm),y (cm)\n1,2", r"unit of 'x \(cm\)'"),
        ("x,y\n1,nan", "y of line 2 must be a finite number"),
        ("x,y\n1,#N/A", "y of line 2 must be a finite number"),
        ("name,x,y\nhall,1,2\nTotal,1,2", "line 3 is labelled 'Total'"),
        ("x,y\n1,", "line 2 needs both"),
        ("- {x: 1, y: 2, speed: 0}", "speed of waypoint 1"),
        ('{"x": 1}', "must hold a list"),
    ],
)
def test_an_ambiguous_or_broken_file_names_the_cause(text, cause, tmp_path):
    (tmp_path / "route").write_text(text)
    with pytest.raises(tickcam.TickcamError, match=cause):
        read_waypoints(tmp_path / "route")


def test_the_keyboard_needs_a_terminal(cart):
    with process(
        "-m", "tickcam", "run", cart[0], "--model", cart[1], "--base=kinematic", "--keyboard"
    ) as host:
        assert "needs a terminal" in host.communicate(timeout=60)[1] and host.returncode == 2


@pytest.mark.parametrize("ending", ["stop", "signal"])
def test_keys_drive_the_robot_and_the_terminal_is_put_back(cart, ending):
    typist, terminal = pty.openpty()
    before = termios.tcgetattr(terminal)
    command = [sys.executable, "-m", "tickcam", "run", cart[0], "--model", cart[1], "--workers", "0"]
    command += ["--base", "kinematic", "--keyboard", "--serve", "tcp/127.0.0.1:0", "--paused"]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    with subprocess.Popen(
        command, stdin=terminal, stdout=subprocess.PIPE, text=True, env=environment
    ) as host:
        try:
            with tickcam.SimClient(host.stdout.readline().split()[1]) as sim:
                assert not termios.tcgetattr(terminal)[3] & (termios.ECHO | termios.ICANON)

                def press(keys):
                    os.write(typist, keys)
                    eventually(lambda: select.select([terminal], [], [], 0)[0])
                    return sim.step(30)["imu"].angular_velocity[2], moved_m(sim)

                assert press(b"wW\x1b[Ax\x1b[15~s") == pytest.approx((0, 0.5), abs=1e-4)
                assert press(b" \x1bODa") == pytest.approx((0.5, 0), abs=1e-4)
                sim.stop() if ending == "stop" else host.send_signal(signal.SIGTERM)
            assert host.wait(60) == (0 if ending == "stop" else 130)
            assert termios.tcgetattr(terminal) == before
        finally:
            host.kill()
            os.close(typist)
            os.close(terminal)
