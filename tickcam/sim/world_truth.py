"""The true state of a world, for whoever scores a policy."""

from dataclasses import dataclass, field

import mujoco
import numpy as np

from tickcam.calib import frames
from tickcam.sim import mujoco_versions
from tickcam.sim.binding import Binding
from tickcam.sim.names import names_of


@dataclass(frozen=True, kw_only=True, eq=False)
class WorldTruth:
    episode: int
    tick: int
    time_ns: int
    T_world_body: dict[str, np.ndarray] = field(repr=False)  # (4, 4) for each body that has a name.
    contacts: frozenset[tuple[str, str]] = field(repr=False)  # The bodies that touch, in both orders.


def truth_of(binding: Binding, episode: int, tick: int) -> WorldTruth:
    """Work on a copy: after `mj_step`, the poses and contacts in the user's data are a step old."""
    model, data, own = binding.sources.model, binding.sources.data, binding.history.posed
    names = names_of(model, "body")
    mujoco_versions.copy_state(model, data, own)
    mujoco.mj_fwdPosition(model, own)
    transforms = frames.transform_from_pose(np.hstack([own.xpos, own.xquat]))
    touching = own.contact.geom[(own.contact.geom >= 0).all(axis=1) & (own.contact.dist <= 0)]
    pairs = {(names[a], names[b]) for a, b in model.geom_bodyid[touching]}
    return WorldTruth(
        episode=episode,
        tick=tick,
        time_ns=binding.clock.time_ns(tick),
        T_world_body={name: T for name, T in zip(names, transforms, strict=True) if name},
        contacts=frozenset(pairs | {(b, a) for a, b in pairs}),
    )
