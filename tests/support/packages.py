"""Small scene packages."""

import json
import shutil
from pathlib import Path

import numpy as np
import trimesh
from PIL import Image

SAMPLE = Path(__file__).parents[1] / "samples" / "scene-v1"
RED = (255, 0, 0)
GREEN = (0, 255, 0)
BLUE = (0, 0, 255)
YELLOW = (255, 255, 0)


def copy_sample(folder):
    return Path(shutil.copytree(SAMPLE, folder / "scene"))


def edit_meta(folder, **changes):
    path = folder / "scene.meta.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def poster(**material):
    """A square of side 2 that faces +z with y up: red and green above, blue and yellow below."""
    image = Image.fromarray(np.array([[RED, GREEN], [BLUE, YELLOW]], np.uint8).repeat(8, 0).repeat(8, 1))
    look = trimesh.visual.material.PBRMaterial(baseColorTexture=image, **material)
    visual = trimesh.visual.TextureVisuals(uv=[(0, 0), (1, 0), (1, 1), (0, 1)], material=look)
    corners = [(-1, -1, 0), (1, -1, 0), (1, 1, 0), (-1, 1, 0)]
    return trimesh.Trimesh(corners, [(0, 1, 2), (0, 2, 3)], visual=visual, process=False)


def dimos_package(folder):
    """Write DimOS's form: no version, no hashes. The poster ends up at x = 3, facing the origin."""
    (folder / "entities").mkdir(parents=True)
    poster().export(folder / "visual.glb")
    trimesh.creation.box((0.2, 0.2, 0.6)).export(folder / "entities" / "post.glb")
    for name, z, height in (("low", -0.1, 0.4), ("high", 0.2, 0.2)):
        hull = trimesh.creation.box((0.2, 0.2, height)).apply_translation((0, 0, z))
        hull.export(folder / "entities" / f"{name}.obj")
    (folder / "scene.xml").write_text(
        '<mujoco><worldbody><geom name="floor" type="plane" size="0 0 1" group="2"/></worldbody></mujoco>'
    )
    post = {
        "id": "post",
        "spawn": "initial",
        "initial_pose": {"x": 2, "y": 1.2, "z": 1, "qw": 1, "qx": 0, "qy": 0, "qz": 0},
        "visual_path": "entities/post.glb",
        "collision_paths": ["entities/low.obj", "entities/high.obj"],
        "descriptor": {
            "entity_id": "post",
            "kind": "dynamic",
            "shape_hint": "mesh",
            "extents": [],
            "mass": 3,
        },
        "physics": {"friction": 0.7},
        "tags": ["furniture"],
    }
    ball = {
        "id": "ball",
        "initial_pose": {"x": 2, "y": -1.2, "z": 1},
        "descriptor": {"kind": "static", "shape_hint": "sphere", "extents": [0.2], "rgba": [1, 0, 1, 1]},
    }
    meta = {
        "source_path": "/somewhere/else/office.usd",
        "package_dir": ".",
        "alignment": {"scale": 0.5, "translation": [3, 0, 1], "rotation_zyx_deg": [-90, 0, 0], "y_up": True},
        "artifact_frames": {"browser_visual": "source", "mujoco": "dimos_world"},
        "artifacts": {
            "browser_visual": None,
            "browser_visuals": {"babylon": "absent.glb", "rerun": "visual.glb"},
            "mujoco_scene": "scene.xml",
            "mujoco_composed_binaries": {"g1": "absent.mjb"},
        },
        "entities": [post, ball, ball | {"id": "later", "spawn": "manual"}],
        "stats": {"triangles": 2},
    }
    (folder / "scene.meta.json").write_text(json.dumps(meta))
    return folder
