"""Models among flat-coloured splat walls, rendered with their shadows and ambient light."""

import mujoco
import numpy as np
from msgspec.structs import replace

from tests.support.backends import shared_backend
from tests.support.splat_scenes import joined
from tests.support.worlds import PosedWorld, posed_clouds, posed_model
from tickcam.render.compositor import load_compositor
from tickcam.render.mesh.cpu.backend import CpuMeshScene
from tickcam.scene.assets import Asset, Assets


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


def room(rgb):
    return joined(*(wall(axis, side * 1.5, rgb) for axis in range(3) for side in (-1, 1)))


def model_of(body, headlight='ambient=".2 .2 .2" diffuse="0 0 0" specular="0 0 0"'):
    return mujoco.MjModel.from_xml_string(
        f"""<mujoco><visual><headlight {headlight}/></visual>
        <default><geom rgba="1 1 1 1"/><light specular="0 0 0" diffuse=".6 .6 .6"/></default>
        <worldbody>{body}</worldbody></mujoco>"""
    )


def posed_scene(model, cloud=None, **placement):
    """The model must have no meshes or textures if there is a cloud."""
    posed = posed_model(model)
    if cloud is None:
        return posed
    (splat,) = posed_clouds(cloud, **placement).world.splats
    content = Asset.of({name: np.asarray(a, np.float32) for name, a in cloud.items()}).content
    world = replace(posed.world, splats=(replace(splat, object=model.ngeom),))
    return PosedWorld(world, Assets({splat.asset: content}.__getitem__), posed.poses)


def compositor_of(posed, mesh="cpu"):
    return load_compositor(
        posed.world, shared_backend("mesh", mesh), shared_backend("splat", "cpu"), posed.assets
    )


def composite(posed, view, mesh="cpu"):
    return compositor_of(posed, mesh).composite([view], near_m=0.05)[0]


def record_map_draws(monkeypatch):
    """Return a list that gets the views of each call of the CPU back end that draws no colour."""
    calls = []
    draw = CpuMeshScene.draw

    def recording(self, views):
        if not any(view.color for view in views):
            calls.append(views)
        return draw(self, views)

    monkeypatch.setattr(CpuMeshScene, "draw", recording)
    return calls
