"""Models among flat-coloured splat walls, painted with their shadows and ambient light."""

import functools
from importlib.util import find_spec

import mujoco
import numpy as np
import pytest
from msgspec.structs import replace

from tests.support.worlds import Staged, stage_clouds, stage_model
from tickcam.render.composite import load_painter
from tickcam.render.registry import open_backend
from tickcam.scene.assets import Asset, Assets


@functools.cache
def _open(role, name):
    if name == "pyrender" and not find_spec("pyrender"):
        pytest.skip("the extra gl is not installed")
    return open_backend(role, name)[1]


def wall(axis, at_m, rgb, half_m=1.5, count=31):
    """Return a square of flat Gaussians across an axis."""
    span = np.linspace(-half_m, half_m, count)
    means = np.insert(np.reshape(np.meshgrid(span, span), (2, -1)).T, axis, at_m, axis=1)
    one = {
        "quats_wxyz": (1, 0, 0, 0),
        "scales": np.insert([0.8 * (span[1] - span[0])] * 2, axis, 1e-4),
        "opacities": 0.99,
        "sh": [(np.array(rgb) - 0.5) / 0.28209479],
    }
    return {"means": means} | {name: np.array([value] * len(means)) for name, value in one.items()}


def joined(*clouds):
    return {name: np.concatenate([cloud[name] for cloud in clouds]) for name in clouds[0]}


def room(rgb):
    return joined(*(wall(axis, side * 1.5, rgb) for axis in range(3) for side in (-1, 1)))


def model_of(body, headlight='ambient=".2 .2 .2" diffuse="0 0 0" specular="0 0 0"'):
    return mujoco.MjModel.from_xml_string(
        f"""<mujoco><visual><headlight {headlight}/></visual>
        <default><geom rgba="1 1 1 1"/><light specular="0 0 0" diffuse=".6 .6 .6"/></default>
        <worldbody>{body}</worldbody></mujoco>"""
    )


def stage(model, cloud=None, **placement):
    """The model must have no meshes or textures if there is a cloud."""
    staged = stage_model(model)
    if cloud is None:
        return staged
    (splat,) = stage_clouds(cloud, **placement).world.splats
    content = Asset.of({name: np.asarray(a, np.float32) for name, a in cloud.items()}).content
    world = replace(staged.world, splats=(replace(splat, object=model.ngeom),))
    return Staged(world, Assets({splat.asset: content}.__getitem__), staged.poses)


def painter_of(staged, mesh="cpu"):
    return load_painter(staged.world, _open("mesh", mesh), _open("splat", "cpu"), staged.assets)


def paint(staged, view, mesh="cpu"):
    return painter_of(staged, mesh).paint([view], near_m=0.05)[0]
