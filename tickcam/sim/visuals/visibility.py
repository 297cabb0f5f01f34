"""Which parts of a model are drawn: by their groups, and by a scene's `show` and `hide`."""

from collections.abc import Collection

import mujoco
import numpy as np

from tickcam.errors import InputError, suggest
from tickcam.scene.description import DEFAULT_GROUPS, GROUP_COUNT, Scene, sites_of
from tickcam.sim.model.names import find_id, names_of
from tickcam.sim.visuals.materials import ModelMaterials

ALL_TENDONS = "tendons"

_NAMED_KINDS = ("geom", "body", "site", "tendon", "flex", "skin")


def skybox_names(model: mujoco.MjModel) -> dict[str, int]:
    """Return the texture of the model's skybox, if it has one, under each name that a scene may call it."""
    boxes = np.flatnonzero(model.tex_type == mujoco.mjtTexture.mjTEXTURE_SKYBOX.value)
    return {name: int(box) for box in boxes[:1] for name in ("skybox", model.texture(box).name)}


class Visibility:
    """Each method returns ids, in order. A part whose alpha is 0 is never among them."""

    def __init__(self, model: mujoco.MjModel, scene: Scene, materials: ModelMaterials) -> None:
        self._model = model
        self._materials = materials
        self._groups = DEFAULT_GROUPS if scene.groups is None else scene.groups
        self._sites = sites_of(scene)
        self._shown_by_name = dict.fromkeys(scene.show, True) | dict.fromkeys(scene.hide, False)
        self._names = {kind: names_of(model, kind) if self._shown_by_name else [] for kind in _NAMED_KINDS}
        known = [name for names in self._names.values() for name in names if name]
        known += ["skybox", ALL_TENDONS, *filter(None, skybox_names(model))]
        for name in self._shown_by_name:
            if name not in known:
                raise InputError(
                    f"The scene shows or hides {name!r}, no geom or body. {suggest(name, known)}"
                )

    def geoms(self, replaced_bodies: Collection[int]) -> list[int]:
        """`replaced_bodies` are drawn as a splat or a mesh file. On the world body, only planes go."""
        model = self._model
        in_groups = self._in_groups("geom", self._groups)
        is_plane = model.geom_type == mujoco.mjtGeom.mjGEOM_PLANE.value
        replaced = np.isin(model.geom_bodyid, list(replaced_bodies)) & ((model.geom_bodyid > 0) | is_plane)
        visible = in_groups & ~replaced
        for body, shown in self._named_parts("body").items():
            own = model.geom_bodyid == body
            # Showing a body leaves its geoms outside the groups hidden, unless it has no others.
            visible[own & in_groups if shown and (own & in_groups).any() else own] = shown
        return self._visible_ids("geom", visible, self._named_parts("geom"))

    def sites(self) -> list[int]:
        model = self._model
        visible = self._in_groups("site", [each for each in self._sites if isinstance(each, int)])
        hidden_bodies = [body for body, shown in self._named_parts("body").items() if not shown]
        visible &= ~np.isin(model.site_bodyid, hidden_bodies)
        for name in self._sites:
            if isinstance(name, str):
                visible[find_id(model, "site", name, "The scene")] = True
        # A site often has the name of its body or of a geom, and `show` then means that.
        other_names = {*self._names["body"], *self._names["geom"]}
        named = {
            site: shown
            for site, shown in self._named_parts("site").items()
            if not (shown and model.site(site).name in other_names)
        }
        return self._visible_ids("site", visible, named)

    def deformables(self, kind: str) -> list[int]:
        """`kind` is "flex", "skin" or "tendon". A fixed tendon has no path, and so is never drawn."""
        model = self._model
        visible = self._in_groups(kind, DEFAULT_GROUPS)
        if kind != "tendon":
            return self._visible_ids(kind, visible, self._named_parts(kind))
        if ALL_TENDONS in self._shown_by_name:
            visible[:] = self._shown_by_name[ALL_TENDONS]
        is_spatial = model.wrap_type[model.tendon_adr] != mujoco.mjtWrap.mjWRAP_JOINT.value
        return [
            each for each in self._visible_ids(kind, visible, self._named_parts(kind)) if is_spatial[each]
        ]

    def _in_groups(self, kind: str, groups: Collection[int]) -> np.ndarray:
        """As in MuJoCo, a group past either end counts as the nearest one."""
        return np.isin(np.clip(getattr(self._model, f"{kind}_group"), 0, GROUP_COUNT - 1), list(groups))

    def _named_parts(self, kind: str) -> dict[int, bool]:
        """Return whether each part that the scene names is shown, by id."""
        names = enumerate(self._names[kind])
        return {index: self._shown_by_name[name] for index, name in names if name in self._shown_by_name}

    def _visible_ids(self, kind: str, visible: np.ndarray, named: dict[int, bool]) -> list[int]:
        """Apply the parts' own `show` and `hide` to a mask, and drop those that are wholly transparent."""
        visible[list(named)] = list(named.values())
        return [
            each for each in np.flatnonzero(visible).tolist() if self._materials.rgba_of(kind, each)[3] > 0
        ]
