"""The Menagerie Go2 stands in a splat kitchen, and its cameras and lidar go into one picture.

python examples/go2_kitchen.py unitree_go2/scene.xml kitchen/scene.spz
"""

import argparse
from pathlib import Path

import mujoco
from picture import write_picture

import tickcam

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("model")
parser.add_argument("scene")
parser.add_argument("--out", default="go2-kitchen.png")
args = parser.parse_args()

model = mujoco.MjModel.from_xml_path(args.model)
data = mujoco.MjData(model)
mujoco.mj_resetDataKeyframe(model, data, model.key("home").id)
data.qpos[:7] = -0.25, 0.42, 0.29, 0.976, 0, 0, -0.216  # Between the counters, facing a corner.
stance = data.qpos[7:].copy()

rig = tickcam.Rig.load(Path(__file__).with_name("go2.yaml"))
with tickcam.attach(model, data, rig, scene=tickcam.Splat(args.scene, up="+y")) as sensors:
    sensors.reset(seed=0)
    for _ in range(250):
        data.ctrl = 120 * (stance - data.qpos[7:]) - 2 * data.qvel[6:]  # Its motors take torques.
        mujoco.mj_step(model, data)
        if scan := sensors.tick().get("top"):
            print(f"tick {scan.stamp.tick}: {len(scan.points)} lidar points")
    chase, front, scan = (sensors.latest[name] for name in ("chase", "front", "top"))

write_picture(args.out, chase, front, scan, pixels_per_m=150)
