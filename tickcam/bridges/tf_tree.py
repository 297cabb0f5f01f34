"""The TF tree: the frames of the robot's bodies and of its sensors. Scenery is left out."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from scipy.spatial.transform import Rotation

from tickcam.bridges.messages import JointStateMsg, OdometryMsg, TfEdge, TfMsg
from tickcam.bridges.names import UniqueNames, check_distinct, check_known, topic_token
from tickcam.bridges.odometry_drift import OdometryError
from tickcam.calib.specs import CameraSpec
from tickcam.geometry import transforms
from tickcam.runtime.observer import SceneLoaded, StateSampled

_T_FRAME_OPTICAL = np.eye(4)
_T_FRAME_OPTICAL[:3, :3] = transforms.R_MOUNT_OPTICAL


class FrameIds:
    """Each frame's id: its default, unless `renames` has another for that. A refresh changes none."""

    def __init__(self, renames: Mapping[str, str] | None, root: str) -> None:
        self._renames = dict(renames or {})
        self._defaults = UniqueNames()
        self.root = self._of(root, root)
        self.world = self._of("world", "world")
        self.base = self._of("base_link", "base_link")

    def map(self, *, in_tree: bool) -> str:
        """Outside the tree it is a second name for the world, so it may have another frame's id."""
        return self._of("map", "map") if in_tree else self._renames.get("map", "map")

    def body(self, name: str, index: int) -> str:
        return self._of(("body", name or index), name.lstrip("/") or f"body_{index}")

    def sensor(self, name: str, suffix: str = "frame") -> str:
        return self._of((suffix, name), f"{topic_token(name)}_{suffix}")

    def optical(self, name: str) -> str:
        return self.sensor(name, "optical_frame")

    def check_renames(self, *, refuse_unknown: bool) -> None:
        """Refuse two frames with one id and, if `refuse_unknown`, a rename that matches no frame so far."""
        defaults = self._defaults.names.values()
        if refuse_unknown:
            check_known(self._renames, dict.fromkeys([*defaults, "map"]), "frames")
        check_distinct(((each, self._renames.get(each, each)) for each in defaults), "frames")

    def _of(self, owner: Any, wanted: str) -> str:
        default = self._defaults.of(owner, wanted)
        return self._renames.get(default, default)


def _edge(parent: str, child: str, T_parent_child: np.ndarray) -> TfEdge:
    pose = (*T_parent_child[:3, 3].tolist(), *transforms.quat_from_rotation(T_parent_child[:3, :3]))
    return TfEdge(parent, child, pose)


def sensor_edges(
    ids: FrameIds, name: str, body: str, T_body_sensor: np.ndarray, is_camera: bool
) -> list[TfEdge]:
    """Return the edge from a body to a sensor's frame, and for a camera the one on to its optical frame."""
    if not is_camera:
        return [_edge(body, ids.sensor(name), T_body_sensor)]
    return [
        _edge(body, ids.sensor(name), T_body_sensor @ _T_FRAME_OPTICAL.T),
        _edge(ids.sensor(name), ids.optical(name), _T_FRAME_OPTICAL),
    ]


class _MovingEdge(NamedTuple):
    """An edge whose transform follows from the poses of two entities."""

    parent: str
    child: str
    parent_entity: int
    entity: int
    T_entity_child: np.ndarray = np.eye(4)


class TfTree:
    """The edges of one loaded scene. It holds nothing that the user can change, so any thread may use it."""

    def __init__(
        self, scene: SceneLoaded, ids: FrameIds, *, odom_tf: bool, link_tf: bool, map_tf: bool, drifts: bool
    ) -> None:
        robot = scene.robot
        names = [each.name for each in scene.bodies]
        self._ids = ids
        self.base = robot.base
        bodies = {0: ids.world, robot.base: ids.base if robot.base else ids.world}
        # Bodies get their ids before sensors do, so that on a clash they keep their URDF link names.
        bodies |= {each: ids.body(names[each], each) for each in robot.bodies if each not in bodies}
        self.moving = [_MovingEdge(ids.root, ids.base, 0, robot.base)] if robot.base and odom_tf else []
        for body, frame in bodies.items():
            parent = scene.bodies[body].parent
            if body not in (0, robot.base) and (link_tf or not parent):
                self.moving.append(_MovingEdge(bodies[parent], frame, parent, body))
        self.static: list[TfEdge] = []
        for name, mount in scene.mounts.items():
            is_camera = isinstance(mount.spec, CameraSpec)
            edges = sensor_edges(ids, name, bodies[mount.body], mount.T_entity_sensor, is_camera)
            if mount.entity != mount.body:  # A camera that tracks something.
                parent_frame, frame, pose = edges.pop(0)
                T_entity_frame = transforms.transform_from_pose(pose)
                self.moving.append(_MovingEdge(parent_frame, frame, mount.body, mount.entity, T_entity_frame))
            self.static += edges
        parents = {each.parent for each in self.moving} | {each.parent for each in self.static}
        # Unless `map_tf`, the root has no parent, so that a localisation node can give it one.
        # Where the odometry drifts, that node alone can know where the world is.
        if odom_tf and not (drifts and robot.base) and ids.world in parents and ids.world != ids.root:
            self.static.append(_edge(ids.root, ids.world, np.eye(4)))
        if map_tf:
            self.static.append(_edge(ids.map(in_tree=True), ids.root, np.eye(4)))
        self.joint_names = list(robot.joint_names)
        carried = {robot.base}
        for body in sorted(robot.bodies):  # A parent's id is less than its children's.
            if scene.bodies[body].parent in carried:
                carried.add(body)
        self.sensors_on_base = {name for name, mount in scene.mounts.items() if mount.body in carried}

    def tf_message(self, poses: np.ndarray, static: list[TfEdge], error: OdometryError | None) -> TfMsg:
        """Return the edges that move, and then `static`."""
        if not self.moving:
            return TfMsg(static)
        parents, children, parent_entities, entities, T_entity_child = zip(*self.moving, strict=True)
        T_parent_world = transforms.invert(transforms.transform_from_pose(poses[list(parent_entities)]))
        T = T_parent_world @ transforms.transform_from_pose(poses[list(entities)]) @ np.array(T_entity_child)
        if error and children[0] == self._ids.base:
            T[0] = error.T_odom_world() @ T[0]
        quats = Rotation.from_matrix(T[:, :3, :3]).as_quat(canonical=True, scalar_first=True)
        rows = np.hstack([T[:, :3, 3], quats]).tolist()
        return TfMsg([*map(TfEdge, parents, children, map(tuple, rows)), *static])

    def odometry_message(self, state: StateSampled, error: OdometryError | None) -> OdometryMsg:
        pose = state.poses[self.base]
        R_world_base = transforms.rotation_from_quat(pose[3:])
        twist = state.velocities[self.base].reshape(2, 3) @ R_world_base
        if error is None:
            return OdometryMsg(TfEdge(self._ids.root, self._ids.base, tuple(pose.tolist())), twist)
        edge = TfEdge(self._ids.root, self._ids.base, tuple(error.estimated_pose(pose).tolist()))
        twist_error, twist_covariance = error.twist_error(R_world_base)
        return OdometryMsg(edge, twist + twist_error, error.pose_covariance(), twist_covariance)

    def joint_state_message(self, state: StateSampled) -> JointStateMsg:
        return JointStateMsg(
            self.joint_names, state.joint_positions, state.joint_velocities, state.joint_efforts
        )
