"""Rigs and per-link splats find a robot that was attached to a model with a prefix."""

import mujoco
import numpy as np
import pytest

import tickcam
from tests.support.cards import write_card
from tests.support.sims import camera, rig

ROBOT = """<mujoco><worldbody><body name="base"><freejoint/><geom size=".1"/><site name="mast" pos="0 0 .3"/>
<camera name="eye"/>
<body name="arm" pos="0 1 0"><joint/><geom size=".1"/></body></body></worldbody></mujoco>"""


def fleet(*prefixes, world="<mujoco/>"):
    """Robot n stands at x = n + 2."""
    spec = mujoco.MjSpec.from_string(world)
    for n, prefix in enumerate(prefixes):
        frame = spec.worldbody.add_frame(pos=(n + 2, 0, 0))
        spec.attach(mujoco.MjSpec.from_string(ROBOT), prefix=prefix, frame=frame)
    model = spec.compile()
    return model, mujoco.MjData(model)


def places(pool, simulation, sensors):
    with tickcam.attach(*simulation, sensors, workers=pool, truth=True) as own:
        return {name: sample.truth.T_world_sensor[0, 3] for name, sample in own.reset().items()}


@pytest.mark.parametrize("prefix", ["r0/", "fleet/go2/", "robot0_", "left-"])
def test_a_preset_finds_the_one_robot(pool, prefix):
    assert places(pool, fleet(prefix), "go2")["front"] == pytest.approx(2.32715)


def test_of_two_robots_a_rig_must_say_which(pool):
    sensors = rig(
        a=camera(body="base", pos=(0, 0, 0)),
        b=tickcam.Imu(site="mast"),
        c=tickcam.Camera(mjcf="eye", size=(8, 6)),
        fixed=camera(body=None, pos=(7, 0, 0)),
    )
    with pytest.raises(tickcam.TickcamError, match=r"2 robots have.*'r0/base', 'r1/base'.*with_prefix"):
        places(pool, fleet("r0/", "r1/"), sensors)
    assert places(pool, fleet("r0/", "r1/"), sensors.with_prefix("r1/")) == {
        "a": 3,
        "b": 3,
        "c": 3,
        "fixed": 7,
    }


def test_the_end_of_a_longer_name_is_not_taken_for_it(pool):
    world = """<mujoco><worldbody><body name="database"/><body name="cart"><joint/><geom size=".1"/>
        <body name="camera_base"><body name="camera_link"/></body></body></worldbody></mujoco>"""
    with pytest.raises(tickcam.TickcamError, match="'base', which the model lacks"):
        places(pool, fleet(world=world), "go2")


@pytest.mark.parametrize(
    ("prefixes", "chosen", "shown"),
    [(["r0/"], None, ["r0/"]), (["a_", "b_"], None, ["a_", "b_"]), (["r0/", "r1/"], "r1/", ["r1/"])],
)
def test_link_splats_ride_on_each_robot_that_they_fit(pool, tmp_path, prefixes, chosen, shown):
    for link in ("base", "arm"):
        write_card(tmp_path / f"{link}.ply", (1, 1, 1), half_size=0.2)
    model, data = fleet(*prefixes)
    above = rig(front=camera(body=None, pos=(0, 0.5, 2), look_at=(2.5, 0.5, 0), size=(160, 120)))
    scene = tickcam.Splat(tmp_path, prefix=chosen)
    with tickcam.attach(model, data, above, scene=scene, workers=pool, truth=True) as sensors:
        truth = sensors.reset()["front"].truth
    bodies = {model.body(body).name for body in np.unique(truth.labels[truth.objects >= model.ngeom])}
    assert bodies == {prefix + link for prefix in shown for link in ("base", "arm")}
