"""A model with one of everything that a batch can vary, and what `attach` gives for each row."""

import copy
import operator

import mujoco
import numpy as np
from msgspec.structs import replace

import tickcam
from tests.support import sims

YARD = """
<mujoco>
  <option timestep="0.002" gravity="0 0 0"/>
  <default><geom contype="0" conaffinity="0"/></default>
  <asset>
    <material name="paint" rgba=".9 .6 .1 1"/>
    <material name="air" rgba=".2 .9 .9 0"/>
  </asset>
  <worldbody>
    <light name="sun" directional="true" pos="0 0 5" dir="1 .3 -1" diffuse=".5 .5 .5"/>
    <light name="off" pos="1 -1 3" dir=".3 .3 -1" active="false"/>
    <light name="spot" mode="targetbodycom" target="arm" pos="1 0 3" castshadow="false"/>
    <camera name="watch" mode="targetbody" target="ball" pos="0 -2 2"/>
    <geom name="floor" type="plane" size="0 0 1" rgba=".3 .5 .3 1"/>
    <geom name="wall" type="box" pos="4.1 0 1" size=".1 6 3" material="paint"/>
    <geom name="ghost" pos="3 -.9 1.3" size=".3" material="air"/>
    <site name="hook" pos="3 0 2" size=".15" rgba="1 0 1 1"/>
    <body name="cart" pos="0 0 1">
      <joint type="slide" axis="1 0 0"/>
      <geom name="hull" size=".05"/>
      <geom name="dome" pos="0 0 .4" size=".1"/>
      <site name="mast" pos="0 0 .2" euler="0 0 10" group="4"/>
      <camera name="eye" pos=".1 0 0" xyaxes="0 -1 0 0 0 1" fovy="60"/>
      <camera name="chip" pos=".1 .1 0" xyaxes="0 -1 0 0 0 1" resolution="32 24" sensorsize=".004 .003"
              focal=".003 .003" principal=".0002 .0003"/>
      <camera name="chase" mode="trackcom" pos="-1 0 .5" xyaxes="0 -1 0 .2 0 1"/>
    </body>
    <body name="arm" pos="2.5 1 1">
      <joint axis="1 0 0"/>
      <geom name="blade" type="box" pos="0 0 .1" size=".05 .1 .6" rgba=".2 .3 .9 1" material="paint"/>
      <site name="tip" pos="-.1 0 .6" size=".15" rgba="0 1 0 1"/>
    </body>
    <body name="ball" pos="2 -.5 .6"><freejoint/><geom type="ellipsoid" size=".3 .2 .1"/></body>
    <body name="puck" pos="2 .3 .3" mocap="true"><geom type="box" size=".2 .1 .1" rgba="1 1 1 1"/></body>
    {bodies}
  </worldbody>
  {extra}
</mujoco>
"""
CLOTH = """<flexcomp name="cloth" type="grid" count="3 3 1" spacing=".3 .3 .3" pos="2 0 1.2" euler="0 90 0"
dim="2" mass="1" material="paint"><edge equality="true"/></flexcomp>"""
ROPE_AND_SKIN = """
<tendon><spatial width=".05" rgba="1 0 0 1"><site site="hook"/><site site="tip"/></spatial></tendon>
<deformable><skin rgba=".9 .5 .9 1" vertex="2.4 1 1  2 -.5 .6  2.4 .5 .3" face="0 1 2  0 2 1" inflate=".01">
  <bone body="arm" bindpos="2.5 1 1" bindquat="1 0 0 0" vertid="0 2" vertweight="1 1"/>
  <bone body="ball" bindpos="2 -.5 .6" bindquat="1 0 0 0" vertid="1" vertweight="1"/>
</skin></deformable>"""


def yard(*, deformables=False):
    parts = {"bodies": CLOTH, "extra": ROPE_AND_SKIN} if deformables else {"bodies": "", "extra": ""}
    return mujoco.MjModel.from_xml_string(YARD.format(**parts))


def mjcf_camera(name, **fields):
    return tickcam.Camera(mjcf=name, size=(32, 24), **fields)


def small_lidar(**fields):
    grid = tickcam.LidarGrid(elevations_deg=(-20, -5, 10, 60), columns=90)
    return sims.lidar(preset=None, pattern=grid, **fields)


def random_qpos(model, count, seed=0):
    return model.qpos0 + np.random.default_rng(seed).uniform(-0.1, 0.1, (count, model.nq))


def jittered(batch, names, count, amount=0.2, seed=1):
    """Return overrides that move each value of these fields. Alphas stay."""
    random = np.random.default_rng(seed)
    overrides = {}
    for name in names:
        default = batch.defaults[name]
        overrides[name] = default + random.uniform(0, amount, (count, *default.shape))
        if name.endswith("rgba"):
            overrides[name][..., 3] = default[..., 3]
    return overrides


def written_in(model, rig, scene, values):
    """Return copies of the model, the rig and the scene that have one row's overrides as their own values."""
    model = copy.copy(model)
    sensors = {**rig.cameras, **rig.lidars}
    for name, value in values.items():
        if name == "splat_tint":
            splats = [replace(each, tint=tuple(tint)) for each, tint in zip(scene.splats, value, strict=True)]
            scene = replace(scene, splats=splats)
        elif name.startswith(("mount_", "lens_")):
            for key, row in zip(sensors, value.tolist(), strict=False):
                sensors[key] = _with_field(sensors[key], name, row)
        else:
            operator.attrgetter(name)(model)[...] = value
    return model, sims.rig(**sensors), scene


def _with_field(sensor, name, row):
    if name == "mount_pos":
        return replace(sensor, pos=row)
    if name == "mount_quat":
        return replace(sensor, quat_wxyz=row, rpy_deg=None, look_at=None)
    if name == "lens_gains":
        return replace(sensor, white_balance=row)
    lens = sensor.intrinsics
    if name == "lens_distortion":
        return replace(sensor, intrinsics=replace(lens, distortion=tuple(row[: len(lens.distortion)])))
    return replace(sensor, intrinsics=replace(lens, **dict(zip(("fx", "fy", "cx", "cy"), row, strict=True))))


def attached_rows(pool, model, rig, state, *, scene=None, overrides=None, seed=0):
    """Return the samples of `attach` in each row. `state` maps `MjData`'s fields to their rows."""
    rows = []
    for row in range(len(state["qpos"])):
        values = {name: array[row] for name, array in (overrides or {}).items()}
        own_model, own_rig, own_scene = written_in(model, rig, scene, values)
        data = mujoco.MjData(own_model)
        for name, array in state.items():
            getattr(data, name)[...] = array[row]
        with tickcam.attach(own_model, data, own_rig, scene=own_scene, workers=pool, truth=True) as sensors:
            rows.append(sensors.reset(seed + row))
    return rows


def assert_row_is(stacked, row, single, *, pose_tolerance=0):
    """Require the very bytes. Of a lidar's grid, they are those of the rays with a return."""
    is_scan = isinstance(single, tickcam.Scan)
    kept = np.isfinite(stacked.range[row]) if is_scan else ...
    for name in ("points", "time_s", "ring", "intensity") if is_scan else ("rgb", "depth", "range"):
        if getattr(single, name) is None:
            assert getattr(stacked, name) is None
        else:
            np.testing.assert_array_equal(
                getattr(stacked, name)[row][kept], getattr(single, name), name, strict=True
            )
    if not is_scan:
        assert stacked.intrinsics[row] == single.intrinsics
    np.testing.assert_allclose(stacked.T_body_sensor[row], single.T_body_sensor, rtol=0, atol=pose_tolerance)
    if single.truth:
        truth = stacked.truth
        np.testing.assert_allclose(
            truth.T_world_sensor[row], single.truth.T_world_sensor, rtol=0, atol=pose_tolerance
        )
        np.testing.assert_array_equal(truth.labels[row][kept], single.truth.labels, strict=True)
        np.testing.assert_array_equal(truth.objects[row][kept], single.truth.objects, strict=True)


def assert_rows_are(samples, rows, **keywords):
    for name, stacked in samples.items():
        assert len(stacked) == len(rows)
        for row, singles in enumerate(rows):
            assert_row_is(stacked, row, singles[name], **keywords)
