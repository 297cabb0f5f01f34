"""A small scene with a little of everything, as protocol messages. It needs no MuJoCo, and no data."""

import numpy as np

import tickcam
from tickcam.calib.lidars.patterns import SpinningPattern
from tickcam.calib.specs import CameraSpec, LidarSpec
from tickcam.render.renderer import SceneRenderer
from tickcam.scene.arrays import pack
from tickcam.scene.assets import Asset, Assets
from tickcam.scene.world import Deformable, Entity, Geom, Light, Material, PlacedSplat, Texture, World
from tickcam.sync.messages import Capture, WorldStateFrame, make_manifest

LOOKING_ALONG_X = (0.5, -0.5, 0.5, -0.5)
HISTORY_NS = (0, 50_000_000)
TIME_NS = 100_000_000


def _sheet(corner, along, up, bulge, cells=5):
    """Return a grid of triangles whose middle is pushed out along -x by `bulge`."""
    u, v = (each.ravel()[:, None] for each in np.meshgrid(*[np.linspace(0, 1, cells + 1)] * 2))
    vertices = corner + u * np.array(along) + v * np.array(up)
    vertices[:, :1] -= bulge * 16 * u * (1 - u) * v * (1 - v)
    first = (np.arange(cells) + (cells + 1) * np.arange(cells)[:, None]).reshape(-1, 1, 1)
    faces = (first + np.array([[0, 1, cells + 2], [0, cells + 2, cells + 1]])).reshape(-1, 3).astype(np.int32)
    normals = np.tile(np.float32([-1, 0, 0]), (len(vertices), 1))
    return {
        "vertices": vertices.astype(np.float32),
        "normals": normals,
        "faces": faces,
        "face_normals": faces,
    }


def cloth(bulge, cells=5):
    return pack(_sheet((1.6, -0.4, 0.5), (0, -0.6, 0), (0.3, 0, 0.6), bulge, cells))


def _gaussians():
    """Return a wall and a rug with view-dependent colours."""
    a, b = (each.ravel() for each in np.meshgrid(np.linspace(0, 1, 30), np.linspace(0, 1, 30)))
    wall = np.stack([3 + 0.05 * np.sin(9 * a), 4 * a - 2, 1.6 * b], axis=1)
    rug = np.stack([1 + 2 * a, 1.2 * b, 0.02 + 0 * a], axis=1)
    count = 2 * len(a)
    arrays = {
        "means": np.concatenate([wall, rug]),
        "quats_wxyz": np.tile([1.0, 0, 0, 0], (count, 1)),
        "scales": np.repeat([[0.005, 0.1, 0.05], [0.06, 0.04, 0.003]], len(a), axis=0),
        "opacities": np.full(count, 0.9),
        "sh": np.sin(np.arange(count * 12).reshape(count, 4, 3) * 0.37) * [[1.2], [0.2], [0.2], [0.2]],
    }
    return {name: array.astype(np.float32) for name, array in arrays.items()}


def _checker():
    dark = (np.arange(16) // 4 + np.arange(16)[:, None] // 4) % 2
    return {"pixels": np.uint8([[230, 220, 60, 255], [40, 90, 200, 255]])[dark][None]}


_TEXTURE, _MESH, _SPLAT = ASSETS = (
    Asset.of(_checker()),
    Asset.of(_sheet((0, 0.2, 0), (0, -0.4, 0), (0.2, 0, 0.5), 0.1)),
    Asset.of(_gaussians()),
)
WORLD = World(
    entities=(Entity(name="world"), Entity(name="robot"), Entity(name="ball")),
    materials=(
        Material(texture=Texture(kind="2d", asset=_TEXTURE.digest), rgba=(1, 1, 1, 1), texrepeat=(4, 4)),
        Material(rgba=(0.9, 0.2, 0.1, 1)),
        Material(rgba=(0.2, 0.9, 0.3, 0.4)),
        Material(rgba=(0.8, 0.3, 0.8, 1)),
    ),
    geoms=(
        Geom(object=0, entity=0, shape="plane", size=(4, 4, 1)),
        Geom(object=1, entity=2, shape="sphere", size=(0.2, 0, 0), material=1),
        Geom(object=2, entity=0, shape="box", size=(0.1, 0.15, 0.3), pos=(1.4, 0.6, 0.3), material=2),
        Geom(
            object=3,
            entity=0,
            shape="mesh",
            size=(1, 1, 1),
            pos=(1.3, -0.1, 0),
            mesh=_MESH.digest,
            material=1,
        ),
        Geom(object=4, entity=0, shape="capsule", size=(0.1, 0.3, 0), pos=(2.2, 1.1, 0.5), material=3),
    ),
    splats=(PlacedSplat(object=5, entity=0, asset=_SPLAT.digest),),
    deformables=(Deformable(object=6, label=2, material=3),),
    lights=(
        Light(kind="head", ambient=(0.1, 0.1, 0.1), diffuse=(0.3, 0.3, 0.3)),
        Light(kind="directional", direction=(0.3, 0.4, -1), casts_shadow=True),
    ),
)


def _camera(name, model="pinhole", distortion=(), focal=70, **fields):
    lens = tickcam.Intrinsics(
        width=80, height=60, fx=focal, fy=focal, cx=40.3, cy=28.6, model=model, distortion=distortion
    )
    mount = {"entity": 1, "pos": (0, 0, 0), "quat_wxyz": LOOKING_ALONG_X, "near_m": 0.05, "far_m": 20}
    return CameraSpec(name=name, **mount, intrinsics=lens, outputs=("rgb", "depth"), **fields)


SENSORS = (
    _camera("pinhole"),
    _camera("fisheye", "equidistant", (-0.03, 0.01, 0, 0), focal=45, readout_s=0.05),
    _camera("noisy", "plumb_bob", (-0.2, 0.05, 0, 0, 0), gains=(1.2, 1, 0.8), noise=tickcam.CameraNoise()),
    LidarSpec(
        name="lidar",
        entity=1,
        pos=(0, 0, 0),
        quat_wxyz=(1, 0, 0, 0),
        near_m=0.1,
        far_m=20,
        pattern=SpinningPattern(elevations_deg=(-21.0, -13.0, -6.0, 2.0, 9.0), columns=240),
        sweep_s=0.1,
        housing=(),
        noise=tickcam.LidarNoise(),
    ),
)


def load(backends, world=WORLD, sensors=SENSORS, extra_assets=()):
    contents = {asset.digest: asset.content for asset in (*ASSETS, *extra_assets)}
    manifest = make_manifest(world, sensors, timestep_s=0.002, run_id="run")
    return SceneRenderer(manifest, backends, Assets(contents.__getitem__))


def poses(shift=0.0):
    """Return (3 instants, entities, 7): the robot moves sideways while the ball falls."""
    table = np.tile([0, 0, 0, 1.0, 0, 0, 0], (3, 3, 1))
    table[:, 1, :3] = [(0, shift + y, 0.6) for y in (-0.2, -0.1, 0)]
    table[:, 2, :3] = [(1.8, 0.2 - shift, z) for z in (0.9, 0.8, 0.6)]
    return table


def frame(tracks, surfaces, seed=7, **overrides):
    """Return a frame for all sensors. `tracks` has the result of `poses` for each environment."""
    stacked = np.stack(tracks, axis=1)
    return WorldStateFrame(
        run_id="run",
        episode=0,
        tick=50,
        time_ns=TIME_NS,
        scene_revision="0" * 64,
        poses=stacked[-1].tobytes(),
        history_ns=HISTORY_NS,
        history=stacked[:-1].tobytes(),
        surfaces=tuple(surfaces),
        captures=tuple(Capture(sensor=each.name, sequence=0, seed=seed, truth=True) for each in SENSORS),
        environments=len(tracks),
        overrides=pack(overrides) if overrides else b"",
    )


def render(renderer, whole):
    """Return `{sensor: (sample, truth)}`."""
    results = renderer.render([(whole, capture) for capture in whole.captures])
    return {capture.sensor: result for capture, result in zip(whole.captures, results, strict=True)}
