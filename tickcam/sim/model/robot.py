"""Finds which bodies are the robot. Its state is published; that of the scenery is ground truth only."""

import warnings
from collections.abc import Iterable

import mujoco
import numpy as np

from tickcam.errors import InputError, TickcamWarning

_SCALAR_JOINTS = (mujoco.mjtJoint.mjJNT_HINGE.value, mujoco.mjtJoint.mjJNT_SLIDE.value)
# A model names its robot explicitly in `<custom><tuple name=...>`. Attaching may add a prefix or a suffix.
ROBOT_TUPLE = "tickcam_robot"
# This many degrees of freedom in series make an arm or a vehicle. A door, a lift or a conveyor has fewer.
ARM_DOFS_MIN = 3


class Robot:
    """The subtrees that the model names or `_default_roots` finds, and the chains from the world to sensors.

    Its attributes are MuJoCo's ids and indices. `scalar_joints` are the hinges and slides.
    """

    def __init__(self, model: mujoco.MjModel, sensor_bodies: Iterable[int]) -> None:
        mounts = list(sensor_bodies)
        roots = _named_roots(model)
        fixtures = []
        if roots is None:
            roots = _default_roots(model, mounts)
            fixtures = _fixtures(model, mounts)
        inside = np.zeros(model.nbody, bool)
        inside[roots] = True
        for body, parent in enumerate(model.body_parentid.tolist()):
            inside[body] |= inside[parent] and body not in fixtures
        for body in (*roots, *mounts):
            while body:
                inside[body] = True
                body = model.body_parentid[body]
        carriers = [model.body_rootid[body] for body in mounts if body]
        self.base: int = int(next(iter([*roots, *carriers]), 0))
        self.bodies: np.ndarray = np.flatnonzero(inside)
        self.joints: np.ndarray = np.flatnonzero(inside[model.jnt_bodyid])
        self.scalar_joints: np.ndarray = self.joints[np.isin(model.jnt_type[self.joints], _SCALAR_JOINTS)]
        joint_of_qpos = np.searchsorted(model.jnt_qposadr, np.arange(model.nq), "right") - 1
        self.qpos_indices: np.ndarray = np.flatnonzero(np.isin(joint_of_qpos, self.joints))
        self.dof_indices: np.ndarray = np.flatnonzero(inside[model.dof_bodyid])


def _named_roots(model: mujoco.MjModel) -> list[int] | None:
    tuples = [n for n in range(model.ntuple) if ROBOT_TUPLE in model.tuple(n).name]
    elements = [model.tuple_adr[n] + k for n in tuples for k in range(model.tuple_size[n])]
    if (model.tuple_objtype[elements] != mujoco.mjtObj.mjOBJ_BODY.value).any():
        raise InputError(f'Each element of the model\'s tuple {ROBOT_TUPLE!r} must have objtype="body".')
    return [body for body in model.tuple_objid[elements].tolist() if body] if tuples else None


def _default_roots(model: mujoco.MjModel, mounts: list[int]) -> list[int]:
    """Return the roots of the robot's trees, the base first. In doubt a tree is left out, with a warning."""
    dofs = _most_in_series(model, model.body_dofnum)
    driven = [root for root in dict.fromkeys(model.body_rootid[_driven_bodies(model)].tolist()) if root]
    arms = [root for root in driven if dofs[root] >= ARM_DOFS_MIN]
    carriers: list[int] = []  # The roots of the moving trees that carry a sensor.
    for body in mounts:
        root = int(model.body_rootid[body])
        # A camera on the frame of a door does not make it a robot, but one on the base of an arm does.
        if model.body_weldid[body] or model.body_mocapid[root] >= 0 or dofs[root] >= ARM_DOFS_MIN:
            carriers.append(root)
    doubtful: list[int] = []
    driven_carriers = [root for root in carriers if root in driven]
    passive_arms = _passive_arms(model)
    if driven_carriers:
        roots = driven_carriers + carriers
        doubtful = [root for root in arms if root not in roots]
    elif arms or any(dofs[carriers]):
        roots = arms + carriers
    elif passive_arms and max(dofs[driven], default=0) < 2:
        roots = passive_arms + carriers
    elif carriers:
        roots = carriers
    else:
        most = max(dofs[driven], default=0)
        longest = [root for root in driven if dofs[root] == most]
        roots = longest if len(longest) == 1 else []
        doubtful = [] if roots else longest
    if doubtful:
        names = ", ".join(repr(model.body(root).name or root) for root in doubtful[:8])
        warnings.warn(
            f"These bodies have actuators but carry no sensor, and count as scenery: {names}. To say which "
            f'are the robot, add to the model <custom><tuple name="{ROBOT_TUPLE}"><element objtype="body" '
            'objname="NAME"/></tuple></custom>, with an element for each.',
            TickcamWarning,
            stacklevel=2,
        )
    return roots


def _passive_arms(model: mujoco.MjModel) -> list[int]:
    """Return the roots of arms that need no actuator to be recognised, as a URDF has none.

    They have hinges or slides on several bodies in series, unlike a loose prop or the vertex of a cloth.
    """
    is_link = np.zeros(model.nbody, int)
    is_link[model.jnt_bodyid[np.isin(model.jnt_type, _SCALAR_JOINTS)]] = 1
    links = _most_in_series(model, is_link)
    return [root for root in np.unique(model.body_rootid[1:]).tolist() if links[root] >= ARM_DOFS_MIN]


def _fixtures(model: mujoco.MjModel, mounts: list[int]) -> list[int]:
    """Return the doors, drawers and belts that hang from the same fixed body as an arm.

    Each has one degree of freedom, counted from the world, and carries no sensor.
    """
    dofs = _most_in_series(model, model.body_dofnum)
    on_fixed_body = (model.body_weldid[model.body_parentid] == 0) & (model.body_dofnum > 0)
    beside_arm = dofs[model.body_rootid] >= ARM_DOFS_MIN
    is_fixed_tree = model.body_mocapid[model.body_rootid] < 0
    fixtures = np.flatnonzero(on_fixed_body & beside_arm & is_fixed_tree & (dofs == 1)).tolist()
    return [body for body in fixtures if body not in model.body_weldid[mounts]]


def _most_in_series(model: mujoco.MjModel, counts: np.ndarray) -> np.ndarray:
    """Return, by body, the greatest sum of `counts` on a path from it down its tree; 0 for the world."""
    own = counts.tolist()
    most = own.copy()
    for body, parent in reversed(list(enumerate(model.body_parentid.tolist()))):
        if parent:
            most[parent] = max(most[parent], own[parent] + most[body])
    return np.array(most)


def _driven_bodies(model: mujoco.MjModel) -> list[int]:
    """Return a body that each actuator moves."""
    kinds = mujoco.mjtTrn
    bodies: list[int] = []
    for kind, target in zip(model.actuator_trntype, model.actuator_trnid[:, 0], strict=True):
        if kind in (kinds.mjTRN_JOINT.value, kinds.mjTRN_JOINTINPARENT.value):
            bodies.append(model.jnt_bodyid[target])
        elif kind in (kinds.mjTRN_SITE.value, kinds.mjTRN_SLIDERCRANK.value):
            bodies.append(model.site_bodyid[target])
        elif kind == kinds.mjTRN_BODY.value:
            bodies.append(target)
        elif kind == kinds.mjTRN_TENDON.value:
            last = model.tendon_adr[target] + model.tendon_num[target] - 1
            is_joint = model.wrap_type[last] == mujoco.mjtWrap.mjWRAP_JOINT.value
            bodies.append((model.jnt_bodyid if is_joint else model.site_bodyid)[model.wrap_objid[last]])
    return bodies
