"""Small models with every kind of geom, and pictures of them from the CPU rasterizer."""

import mujoco
import numpy as np

from tests.support.worlds import posed_model
from tickcam.render.backend import NOTHING, Layer
from tickcam.render.mesh.cpu import CpuMeshes

_PYRAMID = """vertex="-.2 -.15 -.1  .2 -.15 -.1  .2 .15 -.1  -.2 .15 -.1  0 0 .25"
              face="0 1 4  1 2 4  2 3 4  3 0 4  0 2 1  0 3 2" """
_HEIGHTS = " ".join(map(str, np.random.default_rng(0).random(20)))
SHAPE_ASSETS = f"""
    <mesh name="plain" {_PYRAMID}/>
    <mesh name="mapped" {_PYRAMID} texcoord="0 0  1 0  1 1  0 1  .5 .5"/>
    <hfield name="hills" nrow="4" ncol="5" size=".25 .2 .1 .05" elevation="{_HEIGHTS}"/>"""
SHAPES = {
    "sphere": 'type="sphere" size=".2"',
    "capsule": 'type="capsule" size=".12 .17"',
    "ellipsoid": 'type="ellipsoid" size=".25 .12 .18"',
    "cylinder": 'type="cylinder" size=".15 .2"',
    "box": 'type="box" size=".2 .12 .16"',
    "mesh": 'type="mesh" mesh="plain"',
    "mapped mesh": 'type="mesh" mesh="mapped"',
    "height field": 'type="hfield" hfield="hills"',
}
ALL_SHAPES_EYE = (0.2, -1.7, 1.3)
ALL_SHAPES_TARGET = (0, 0, 0.2)


def model_of(bodies, assets="", options=""):
    xml = f"<mujoco>{options}<asset>{SHAPE_ASSETS}{assets}</asset><worldbody>{bodies}</worldbody></mujoco>"
    return mujoco.MjModel.from_xml_string(xml)


def all_shapes_model(material="", assets="", extras="", floor="1.2 .9 .1", options=""):
    """Return a model with a floor and, above it, each shape at its own tilt, all of one material."""
    places = [f"{x} {y} .3" for y in (-0.4, 0.4) for x in (-0.825, -0.275, 0.275, 0.825)]
    geoms = "".join(
        f'<geom {shape} material="m" pos="{places[n]}" euler="25 15 {20 * n}"/>'
        for n, shape in enumerate(SHAPES.values())
    )
    floor = f'<geom type="plane" size="{floor}" material="m"/>'
    return model_of(floor + geoms + extras, f'{assets}<material name="m" {material}/>', options)


def draw(posed, *views):
    return CpuMeshes().load(posed.world, posed.assets).draw(views)


def draw_model(model, eye, target, data=None, **settings):
    """Return a view of a model and its image."""
    posed = posed_model(model, data)
    view = posed.view(eye, target, **{"width": 200, "height": 140, "focal": 140.0} | settings)
    return view, draw(posed, view)[0]


def blend_glass(image):
    """Return the colours with the glass over them, as floats."""
    if image.glass is None:
        return image.opaque.rgb.astype(float)
    alpha = image.glass.alpha[..., None]
    return alpha * image.glass.layer.rgb + (1 - alpha) * image.opaque.rgb


def image_arrays(image):
    """Return the opaque layer's arrays, the glass layer's, and the alpha. Absent glass counts as empty."""
    opaque = image.opaque
    if image.glass is None:
        glass = Layer(
            rgb=np.zeros_like(opaque.rgb),
            depth=np.full_like(opaque.depth, np.inf),
            objects=np.full_like(opaque.objects, NOTHING),
        )
        alpha = np.zeros_like(opaque.depth)
    else:
        glass = image.glass.layer
        alpha = image.glass.alpha
    return opaque.rgb, opaque.depth, opaque.objects, glass.rgb, glass.depth, glass.objects, alpha
