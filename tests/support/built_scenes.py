"""Runs `scene build`, and probes the package with MuJoCo in the coordinates of the room that went in."""

import json

import mujoco
import numpy as np
import yaml
from PIL import Image
from scipy.spatial.transform import Rotation
from typer.testing import CliRunner

import tickcam
from tests.support.sims import pinhole
from tickcam.authoring.builder import occupancy
from tickcam.cli.main import app

GO2_HALF_SIZE = (0.35, 0.155, 0.17)  # Standing: 0.70 by 0.31 m, and 0.40 m tall with 0.06 m of step height.


def build(capture, out, *options):
    return CliRunner().invoke(app, ["scene", "build", str(capture), "--out", str(out), *map(str, options)])


def use_few_rays(monkeypatch):
    """They are enough for the floor and the tops, which have rays of their own."""
    monkeypatch.setattr(occupancy, "_RAYS_MIN", 20_000)
    monkeypatch.setattr(occupancy, "_RAYS_PER_CELL", 1)


class BuiltScene:
    """`R_file_room` is how the room, whose z is up, was turned to make the file."""

    def __init__(self, capture, out, *options, R_file_room=None):
        self.result = build(capture, out, *options)
        assert self.result.exit_code == 0, self.result.output
        self.package = tickcam.ScenePackage.load(out)
        meta = json.loads(self.package.path.read_text())
        self.stats = meta["stats"]["build"]
        if self.package.splats:
            (splat,) = meta["splats"]
            rotation = Rotation.from_quat(splat["quat_wxyz"], scalar_first=True)
            self.pos = np.array(splat["pos"])
        else:
            rotation = Rotation.from_euler("ZYX", meta["alignment"]["rotation_zyx_deg"], degrees=True)
            self.pos = np.array(meta["alignment"]["translation"])
        self.R_world_room = rotation.as_matrix() @ (np.eye(3) if R_file_room is None else R_file_room)
        self.model = mujoco.MjModel.from_xml_path(str(self.package.collision))
        self.data = mujoco.MjData(self.model)
        mujoco.mj_forward(self.model, self.data)

    def in_world(self, points):
        return self.pos + np.asarray(points) @ self.R_world_room.T

    def in_room(self, points):
        return (np.asarray(points) - self.pos) @ self.R_world_room

    def ray(self, start, direction):
        """Return the range to the collision geometry, or -1, and the name of the geom."""
        geom = np.zeros(1, "i4")
        direction = self.R_world_room @ direction
        range_m = mujoco.mj_ray(self.model, self.data, self.in_world(start), direction, None, 1, -1, geom)
        return range_m, self.model.geom(geom[0]).name if range_m >= 0 else None

    def top_under(self, x, y, z):
        return z - self.ray((x, y, z), (0, 0, -1))[0]

    def seen_from_above(self, x, y, z):
        """Return the color and the depth of the point under a camera."""
        pos = tuple(self.in_world((x, y, z)))
        rig = tickcam.Rig(
            cameras={"down": tickcam.Camera(pos=pos, rpy_deg=(0, 90, 0), intrinsics=pinhole(9, 9, 40))}
        )
        model = mujoco.MjModel.from_xml_string("<mujoco/>")
        with tickcam.attach(model, mujoco.MjData(model), rig, scene=self.package, workers=0) as sensors:
            frame = sensors.capture()["down"]
        return frame.rgb[4, 4], frame.depth[4, 4]

    def map_at(self, x, y):
        """Read a cell as Nav2's map server does: 0 is free, 100 occupied and -1 unknown."""
        stated = yaml.safe_load(self.package.map.read_text())
        assert stated["mode"] == "trinary" and not stated["negate"] and stated["origin"][2] == 0
        image = Image.open(self.package.map.with_name(stated["image"]))
        column, row = (self.in_world((x, y, 0))[:2] - stated["origin"][:2]) // stated["resolution"]
        occupancy = 1 - image.getpixel((int(column), image.height - 1 - int(row))) / 255
        return (
            100 if occupancy > stated["occupied_thresh"] else 0 if occupancy < stated["free_thresh"] else -1
        )

    def pushed(self, start, end):
        """Push a box of a Go2's size and mass along a line, with its weight's force. Return its travel."""
        start, end = self.in_world([(*start, 0.23), (*end, 0.23)])
        length_m = np.linalg.norm(end - start)
        spec = mujoco.MjSpec.from_file(str(self.package.collision))
        yaw = np.arctan2(*(end - start)[1::-1])
        body = spec.worldbody.add_body(pos=start, quat=(np.cos(yaw / 2), 0, 0, np.sin(yaw / 2)))
        body.add_joint(type=mujoco.mjtJoint.mjJNT_SLIDE, axis=(1, 0, 0), damping=150)
        body.add_geom(type=mujoco.mjtGeom.mjGEOM_BOX, size=GO2_HALF_SIZE, mass=15)
        model = spec.compile()
        data = mujoco.MjData(model)
        data.qfrc_applied[0] = 150
        while data.time < length_m + 1 and data.qpos[0] < length_m:
            mujoco.mj_step(model, data)
        return min(data.qpos[0], length_m)
