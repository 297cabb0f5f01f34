"""What a `Batch` refuses, and that its errors name the argument and the row."""

import re

import numpy as np
import pytest

import tickcam
from tests.support import batches, sims
from tests.support.cards import write_card

MODEL = batches.yard()
RIG = sims.rig(eye=batches.mjcf_camera("eye"), aimed=sims.camera(look_at=(1, 1, 1)))
QPOS = batches.random_qpos(MODEL, 4)
BALL_QUAT = MODEL.jnt_qposadr[MODEL.body("ball").jntadr[0]] + 3
XPOS = np.zeros((4, MODEL.nbody, 3))
XQUAT = np.ones((4, MODEL.nbody, 4))


@pytest.fixture(scope="module")
def batch(pool):
    with tickcam.Batch(MODEL, RIG, workers=pool) as batch:
        yield batch


def edited(array, index, value):
    array = np.array(array, float)
    array[index] = value
    return array


class OnGpu:
    def numpy(self):
        raise TypeError("can't convert cuda:0 device type tensor to numpy")


@pytest.mark.parametrize(
    ("arguments", "text"),
    [
        ({}, "given none of them"),
        ({"xpos": XPOS}, "given xpos."),
        ({"qpos": QPOS, "xpos": XPOS, "xquat": XQUAT}, "either qpos"),
        (
            {"qpos": QPOS[0]},
            "qpos must have the shape (N, 9), with a row for each environment, not (9,). For one",
        ),
        ({"qpos": [QPOS[0], QPOS[1, :5]]}, "qpos must have the shape (9,), but row 1 has (5,)"),
        (
            {"qpos": edited(QPOS, (2, slice(BALL_QUAT, BALL_QUAT + 4)), 0)},
            f"zero quaternions (w is 1 for no rotation), but row 2 is not: qpos[2, {BALL_QUAT}]",
        ),
        ({"qpos": "zero"}, "qpos must be an array of numbers"),
        ({"qpos": OnGpu()}, "qpos must be an array of numbers on the CPU. can't convert cuda"),
        ({"qpos": edited(QPOS, (2, 5), np.nan)}, "qpos must be finite, but row 2 is not: qpos[2, 5] is NaN"),
        ({"qpos": edited(QPOS, (3, 0), -1e200)}, "row 3 is not: qpos[3, 0] is -1e+200"),
        (
            {"xpos": edited(XPOS, (1, 2, 0), np.inf).astype("f4"), "xquat": XQUAT},
            "row 1 is not: xpos[1, 2, 0]",
        ),
        ({"xpos": XPOS, "xquat": XQUAT[:3]}, "xquat must have the shape (4, 5, 4)"),
        ({"xpos": XPOS, "xquat": edited(XQUAT, (3, 1), 0)}, "other than zero, but row 3 is not: xquat[3, 1]"),
        ({"qpos": QPOS, "mocap_pos": np.zeros((4, 3))}, "mocap_pos must have the shape (4, 1, 3)"),
        ({"qpos": QPOS, "overrides": [1]}, "overrides must map"),
        (
            {"qpos": QPOS, "overrides": {"geom_size": 1}},
            "'geom_size', which cannot vary between environments. These can: geom_rgba,",
        ),
        (
            {"qpos": QPOS, "overrides": {"mat_rgba": MODEL.mat_rgba}},
            "overrides['mat_rgba'] must have the shape (4, 2, 4)",
        ),
        ({"qpos": QPOS, "seed": -1}, "seed must be"),
        ({"qpos": QPOS, "dt": np.nan}, "dt must be"),
        ({"qpos": QPOS, "dt": -1}, "dt must be"),
        ({"qpos": QPOS, "reset": [True]}, "reset must have the shape (4,)"),
        ({"qpos": QPOS, "reset": [0, 1, 2, 3]}, "reset must be a mask of True and False, but row 2"),
    ],
)
def test_a_bad_argument(batch, arguments, text):
    with pytest.raises(tickcam.TickcamError, match=re.escape(text)):
        batch.render(**arguments)
    assert len(batch.render(QPOS[:1])["eye"]) == 1


@pytest.mark.parametrize(
    ("name", "index", "value"),
    [
        ("geom_rgba", (1, 0), np.nan),
        ("light_dir", 0, 0),
        ("cam_fovy", MODEL.camera("eye").id, 180),
        ("mount_quat", 1, 0),
        ("mount_pos", 1, (1, 1, 1)),
        ("lens_intrinsics", (0, 1), 0),
        ("lens_gains", 0, -1),
    ],
)
def test_a_bad_value_in_an_override(batch, name, index, value):
    overrides = batches.jittered(batch, [name], 4, 0)
    overrides[name][2][index] = value
    with pytest.raises(tickcam.TickcamError, match=rf"overrides\['{name}'\] must be .* row 2 is not"):
        batch.render(QPOS, overrides=overrides)


def test_two_overrides_of_one_lens(batch):
    with pytest.raises(tickcam.TickcamError, match="one or the other"):
        batch.render(QPOS, overrides=batches.jittered(batch, ["cam_fovy", "lens_intrinsics"], 4))


def test_a_geom_that_casts_a_splats_shadow_cannot_be_hidden(pool, tmp_path):
    card = tickcam.Splat(write_card(tmp_path / "card.ply", (1, 1, 1)), body="arm")
    with tickcam.Batch(MODEL, RIG, scene=card, workers=pool) as batch:
        overrides = batches.jittered(batch, ["geom_rgba"], 4)
        overrides["geom_rgba"][3, MODEL.geom("blade").id, 3] = 0
        with pytest.raises(tickcam.TickcamError, match=r"geom_rgba and mat_rgba, but row 3"):
            batch.render(QPOS, overrides=overrides)


@pytest.mark.parametrize(
    ("arguments", "text"),
    [
        ({"device": "gpu"}, 'device must be "cpu", "cuda" or'),
        ({"device": "cuda", "workers": 2}, "renders in this process"),
        ({"model": 3}, "model must be a mujoco.MjModel"),
        ({"rig": sims.rig(imu=tickcam.Imu(body="cart"))}, "only IMUs"),
        ({"workers": -1}, "workers must be"),
        ({"truth": ["ear"]}, "no sensor of the rig"),
        ({"mesh": "chalk"}, "no mesh back end"),
    ],
)
def test_a_batch_that_cannot_be_made(arguments, text):
    with pytest.raises(tickcam.TickcamError, match=text):
        tickcam.Batch(**{"model": MODEL, "rig": RIG} | arguments)


def test_a_closed_batch(pool):
    with tickcam.Batch(MODEL, RIG, workers=pool) as batch:
        batch.close()
    with pytest.raises(tickcam.TickcamError, match="closed"):
        batch.render(QPOS)
