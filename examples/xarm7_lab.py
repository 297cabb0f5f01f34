"""The Menagerie xArm7 turns to a block on a table in a captured lab, and its sensors go into one picture.

python examples/xarm7_lab.py ufactory_xarm7/scene.xml lab/background_085.ply
"""

import argparse
from pathlib import Path

import mujoco
from picture import write_picture

import tickcam

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("model")
parser.add_argument("scene")
parser.add_argument("--out", default="xarm7-lab.png")
args = parser.parse_args()

spec = mujoco.MjSpec.from_file(args.model)
spec.worldbody.add_geom(
    type=mujoco.mjtGeom.mjGEOM_BOX, size=[0.025] * 3, pos=[0.42, 0.13, 0.025], rgba=[0.9, 0.2, 0.1, 1]
)
model = spec.compile()
data = mujoco.MjData(model)
mujoco.mj_resetDataKeyframe(model, data, model.key("home").id)

# Level the lab's table and move a spot on it to the origin, so that the model's floor is the table top.
lab = tickcam.Splat(args.scene, up="+z", pos=(-0.34, -0.1, -0.87), quat_wxyz=(1, 0.0018, 0.0213, 0))
rig = tickcam.Rig.load(Path(__file__).with_name("xarm7.yaml"))
with tickcam.attach(model, data, rig, scene=lab) as sensors:
    sensors.reset(seed=0)
    data.ctrl[0] = 0.3  # Swing the base joint towards the block.
    for _ in range(250):
        mujoco.mj_step(model, data)
        if frame := sensors.tick().get("table"):
            print(f"tick {frame.stamp.tick}: the nearest surface is {frame.depth.min():.3f} m away")
    table, wrist, scan = (sensors.latest[name] for name in ("table", "wrist", "mast"))

write_picture(args.out, table, wrist, scan, pixels_per_m=60)
