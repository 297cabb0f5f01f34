"""Small simulations, rigs and processes for tests of the whole service."""

import hashlib
import os
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import mujoco
import numpy as np
import psutil

import tickcam

ROOT = Path(__file__).parents[2]

# A cart slides along x towards a wall at x = 4, under a spinning arm.
CART = """
<mujoco>
  <option timestep="0.002" gravity="0 0 0"/>
  <default><geom contype="0" conaffinity="0"/></default>
  <worldbody>
    <light name="sun" directional="true" dir="1 0.3 -1" castshadow="false"/>
    <geom name="floor" type="plane" size="0 0 1" rgba="0.3 0.5 0.3 1"/>
    <geom name="wall" type="box" pos="4.1 0 1" size="0.1 6 3" rgba="0.8 0.2 0.2 1"/>
    <body name="cart" pos="0 0 1">
      <joint type="slide" axis="1 0 0"/>
      <geom name="hull" size="0.05"/>
      <site name="mast" pos="0 0 0.2" euler="0 0 90"/>
    </body>
    <body name="arm" pos="2.5 1 1">
      <joint axis="1 0 0"/>
      <geom name="blade" type="box" size="0.05 0.1 0.6" rgba="0.2 0.3 0.9 1"/>
    </body>
  </worldbody>
</mujoco>
"""


def load(xml=CART, qvel=(0.1, 3.0)):
    model = mujoco.MjModel.from_xml_string(xml)
    data = mujoco.MjData(model)
    data.qvel[:] = qvel[: model.nv]
    return model, data


def pinhole(width=32, height=24, focal=None):
    focal = focal or 0.75 * width
    return tickcam.Intrinsics(
        width=width, height=height, fx=focal, fy=focal, cx=(width - 1) / 2, cy=(height - 1) / 2
    )


def camera(**fields):
    return tickcam.Camera(**{"body": "cart", "pos": (0.1, 0, 0), "intrinsics": pinhole()} | fields)


def lidar(**fields):
    return tickcam.Lidar(**{"body": "cart", "preset": "velodyne-vlp16"} | fields)


def rig(**sensors):
    sensors = sensors or {"front": camera()}
    return tickcam.Rig(
        cameras={name: each for name, each in sensors.items() if isinstance(each, tickcam.Camera)},
        lidars={name: each for name, each in sensors.items() if isinstance(each, tickcam.Lidar)},
        imus={name: each for name, each in sensors.items() if isinstance(each, tickcam.Imu)},
    )


def run(model, data, sensors, steps, every=1):
    """Return `(tick of the call, name, sample)` for all that `tick()` returns."""
    returned = []
    for step in range(1, steps + 1):
        mujoco.mj_step(model, data)
        if step % every == 0:
            tick = round(data.time / model.opt.timestep)
            returned += [(tick, name, sample) for name, sample in sensors.tick().items()]
    return returned


def fingerprint(sample):
    fields = vars(sample) | (vars(sample.truth) if sample.truth else {})
    arrays = [array for array in fields.values() if isinstance(array, np.ndarray)]
    return sample.stamp, hashlib.sha256(b"".join(array.tobytes() for array in arrays)).hexdigest()


def is_running(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def local_workers(pool):
    """Return the processes that a pool of ours has started and that have joined it."""
    started = list(pool._supervisor._slots.values())
    return [each.runner.popen for each in started if each.name in pool._dispatcher.workers]


def eventually(condition, timeout_s=60):
    deadline = time.monotonic() + timeout_s
    while not (result := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.01)
    return result


@contextmanager
def process(*args, prefix=(), python=sys.executable, **environment):
    """Run Python with these arguments, and make sure that it is gone afterwards."""
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)} | environment
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    command = [*prefix, str(python), *map(str, args)]
    with subprocess.Popen(command, **pipes, env=environment, text=True) as child:
        try:
            yield child
        finally:
            child.kill()


def remote_worker(endpoint, *options, **keywords):
    return process("-m", "tickcam", "worker", "--connect", endpoint, *options, **keywords)


def mujoco_parses(xml):
    """Tell whether the installed MuJoCo has the features that this MJCF uses."""
    try:
        mujoco.MjSpec.from_string(f"<mujoco>{xml}</mujoco>")
    except ValueError:
        return False
    return True
