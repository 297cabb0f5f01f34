"""DimOS's own ControlCoordinator drives a simulation that this process hosts, and judges by truth."""

import math
import signal
import subprocess
from contextlib import contextmanager
from pathlib import Path

import mujoco
import numpy as np

import tickcam
from tests.support.hosts import new_channel
from tests.support.real_dimos import dimos_host
from tests.support.robots import at_home
from tests.support.sims import ROOT
from tests.support.worlds import data_path
from tickcam.hosting.control_server import ControlServer
from tickcam.hosting.loop import SimLoop
from tickcam.sim.kinematic.inbox import CommandInbox

EXAMPLES = ROOT / "examples"


class WatchfulServer(ControlServer):
    def poll(self):
        """Do not wait for a process that has failed."""
        wait_s = super().poll()
        assert wait_s is None or not self.driver.poll()
        return wait_s


@contextmanager
def driven(folder, model, body, *command, is_live=False):
    """Yield a session, an iterator that steps it, and the process that is given its control channel."""
    name = new_channel()
    rig = tickcam.Rig(imus={"imu": tickcam.Imu(body=body, rate_hz=10)})
    with (
        dimos_host(folder) as host,
        (folder / "output.txt").open("w") as output,
        WatchfulServer(name, 50, None if is_live else 300) as server,
        tickcam.SimSession.load(model, rig, workers=0) as session,
    ):
        driver = host.start("python", *command, name, stdout=output, stderr=subprocess.STDOUT)
        server.driver = driver
        loop = SimLoop(session, control=None, control_server=server, realtime=1 if is_live else math.inf)
        try:
            yield session, loop.run(300_000, seed=0), driver
        finally:
            print((folder / "output.txt").read_text())


def test_the_go2_walks_by_a_task_of_the_coordinator(tmp_path):
    command = (EXAMPLES / "dimos_walk.py", data_path("policies/go2/policy.npz"))
    with driven(tmp_path, at_home("unitree_go2")[0], "base", *command) as (session, steps, driver):
        session.follow(inbox := CommandInbox("the test"))
        while session.data.time < 4:
            next(steps)
            inbox.put(0.8, 0, 0)
        np.testing.assert_allclose(session.truth().T_world_body["base"][:3, 3], [3.2, 0, 0.3], atol=0.25)
        driver.send_signal(signal.SIGINT)
        assert driver.wait(120) == 0


def test_the_stock_tasks_move_the_xarm7_and_its_gripper(tmp_path):
    model = at_home("ufactory_xarm7")[0]
    with driven(tmp_path, model, "link7", EXAMPLES / "dimos_arm.py", is_live=True) as (
        session,
        steps,
        driver,
    ):
        while driver.poll() is None:
            next(steps)
        assert driver.returncode == 0
        np.testing.assert_allclose(session.data.qpos[:7], [0.6, 0.1, -0.2, 1.2, 0.3, 0.9, -0.5], atol=0.02)
        # A quarter open is three quarters of the way along the driving joints' range.
        np.testing.assert_allclose(session.data.joint("right_driver_joint").qpos, 0.75 * 0.85, atol=0.02)


def test_the_adapters_follow_the_rest_of_their_protocols(tmp_path):
    """The program asserts on what it reads, and answers 200 observations in lockstep."""
    model = mujoco.MjModel.from_xml_string("""
    <mujoco>
      <option integrator="implicitfast"/>
      <default><geom contype="0" conaffinity="0"/></default>
      <worldbody>
        <body name="base" euler="0 0 90">
          <freejoint/><geom size="0.1" mass="1000"/>
          <body><joint name="a" type="slide" axis="1 0 0" range="-1 0.1"/><geom size="0.01" mass="1"/></body>
          <body><joint name="b" type="slide" axis="1 0 0"/><geom size="0.01" mass="1"/></body>
        </body>
      </worldbody>
      <actuator><position joint="a" kp="10000" kv="200"/><position joint="b" kp="10000" kv="200"/></actuator>
    </mujoco>""")
    program = Path(__file__).with_name("adapter_program.py")
    with driven(tmp_path, model, "base", program) as (session, steps, driver):
        while session.data.time < 3.999:
            next(steps)
        assert driver.wait(120) == 0
        np.testing.assert_allclose(session.data.qpos[7:], [-0.3, 0.2], atol=1e-3)
