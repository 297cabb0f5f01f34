"""Builds the `MjSpec` of a URDF."""

import copy
from pathlib import Path
from xml.etree.ElementTree import Element, SubElement, tostring

import mujoco
import numpy as np

from tickcam.geometry import transforms
from tickcam.sim.model.urdf.inertias import copy_inertias, fused_model
from tickcam.sim.model.urdf.meshes import fill_collision_mesh
from tickcam.sim.model.urdf.paths import AssetPaths
from tickcam.sim.model.urdf.visuals import VISUAL_GROUP, UrdfVisuals

_HIDDEN_GROUP = 3


def urdf_spec(path: Path, robot: Element) -> mujoco.MjSpec:
    """Return a spec with a body for each link, that moves as MuJoCo's own import of the file does."""
    compiler = robot.find("mujoco/compiler")
    explicit = {} if compiler is None else compiler.attrib
    paths = AssetPaths(path, robot)
    for link in robot.iterfind("link"):
        for visual in link.findall("visual"):
            if explicit.get("discardvisual") == "true" or visual.find("geometry/*") is None:
                visual.tag = "ignored"
    spec = _parse(robot, paths)
    visuals = UrdfVisuals(path, robot, spec, paths)
    pending = []
    for link in robot.iterfind("link"):
        body = spec.body(link.attrib["name"])
        elements = [each for each in link if each.tag in ("visual", "collision")]
        for geom, element in zip(body.geoms, elements, strict=True):
            if element.tag == "visual":
                geom.size = np.maximum(geom.size, 1e-6)  # URDF allows a size of 0, and MuJoCo does not.
                pending.append((body, geom, element))
    copy_inertias(spec, fused_model(spec, path, repair=explicit.get("balanceinertia") != "false"))
    spec.compiler.fusestatic = False
    for body, geom, element in pending:
        visuals.add(body, geom, element)
    _hide_collision_geoms(spec)
    spec.compiler.fusestatic = explicit.get("fusestatic") == "true"
    return spec


def _parse(robot: Element, paths: AssetPaths) -> mujoco.MjSpec:
    """Run MuJoCo's parser on a copy that it accepts. Each visual mesh is a placeholder sphere."""
    robot = copy.deepcopy(robot)
    _child(_child(robot, "mujoco"), "compiler").attrib.update(discardvisual="false", strippath="false")
    for material in robot.iter("material"):
        material.tag = "ignored"
    for visual in robot.iterfind("link/visual"):
        visual.attrib.clear()  # If a visual and a collision geom share a name, the latter keeps it.
        for mesh in visual.iterfind("geometry/mesh"):
            mesh.tag = "sphere"
            mesh.attrib = {"radius": "1e-6"}
    # MuJoCo takes two meshes for one if their files have the same stem, so each gets a number.
    names: dict[tuple[Path, str | None], str] = {}
    for mesh in robot.iterfind("link/collision/geometry/mesh"):
        file = paths.find(mesh.get("filename", ""))
        name = names.setdefault((file, mesh.get("scale")), f"{file.stem}_{len(names)}")
        mesh.set("filename", f"{name}.stl")
    floating = _float_from_world(robot)
    spec = mujoco.MjSpec.from_string(tostring(robot, encoding="unicode"))
    for (file, _), name in names.items():
        fill_collision_mesh(spec.mesh(name), file)
    for child, parent in floating:
        body = spec.body(child)
        T_world_body = _T_world_body(spec.body(parent)) @ _T_parent_body(body)
        body.pos = T_world_body[:3, 3]
        body.quat = transforms.quat_from_rotation(T_world_body[:3, :3])
    return spec


def _child(parent: Element, tag: str) -> Element:
    found = parent.find(tag)
    return SubElement(parent, tag) if found is None else found


def _float_from_world(robot: Element) -> list[tuple[str, str]]:
    """Reparent floating joints to the world, as MuJoCo requires. Return each child and its old parent."""
    links = {link.get("name") for link in robot.iterfind("link")}
    moved = []
    for joint in robot.iterfind("joint[@type='floating']"):
        parent = _child(joint, "parent")
        if parent.get("link") in links:
            moved.append((_child(joint, "child").get("link", ""), parent.get("link", "")))
            parent.set("link", "world")
    if moved and "world" not in links:
        SubElement(robot, "link", name="world")
    return moved


def _T_parent_body(body: mujoco.MjsBody) -> np.ndarray:
    return transforms.transform_from_pose((*body.pos, *body.quat))


def _T_world_body(body: mujoco.MjsBody) -> np.ndarray:
    T = np.eye(4)
    while body.name != "world":
        T = _T_parent_body(body) @ T
        body = body.parent
    return T


def _hide_collision_geoms(spec: mujoco.MjSpec) -> None:
    """Hide the collision geoms of links with visuals, and of links that only add to another's collisions.

    Such a link, like the Go2's head, is welded to one with visuals, and its shapes are centred within the
    bounding box of some visual.
    """
    without_visuals = []
    for body in spec.bodies:
        colliding = [geom for geom in body.geoms if geom.group != VISUAL_GROUP]
        if len(colliding) == len(body.geoms):
            without_visuals += colliding
            continue
        for geom in colliding:
            geom.group = _HIDDEN_GROUP
    if not without_visuals:
        return
    model = spec.compile()
    data = mujoco.MjData(model)
    mujoco.mj_kinematics(model, data)
    welds = model.body_weldid[model.geom_bodyid]
    visual = model.geom_group == VISUAL_GROUP
    centers, half_sizes = np.hsplit(model.geom_aabb[visual], 2)
    for geom in without_visuals:
        offsets = data.geom_xpos[geom.id] - data.geom_xpos[visual]
        local = np.einsum("gx,gxy->gy", offsets, data.geom_xmat[visual].reshape(-1, 3, 3))
        inside = (np.abs(local - centers) <= half_sizes).all(axis=1)
        if inside.any() and welds[geom.id] in welds[visual]:
            geom.group = _HIDDEN_GROUP
