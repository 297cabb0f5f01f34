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

    def __init__(
        self, model: mujoco.MjModel, scene: Scene, default_groups: Collection[int], materials: ModelMaterials
    ) -> None:
        self._model, self._materials = model, materials
        self._groups = default_groups if scene.groups is None else scene.groups
        self._sites = sites_of(scene)
        self._overrides = dict.fromkeys(scene.show, True) | dict.fromkeys(scene.hide, False)
        self._names = {kind: names_of(model, kind) if self._overrides else [] for kind in _NAMED_KINDS}
        known = [name for names in self._names.values() for name in names if name]
        known += ["skybox", ALL_TENDONS, *filter(None, skybox_names(model))]
        for name in self._overrides:
            if name not in known:
                raise InputError(
                    f"The scene shows or hides {name!r}, no geom or body. {suggest(name, known)}"
                )

    def geoms(self, covered_bodies: Collection[int]) -> list[int]:
        """`covered_bodies` are shown by a splat or a mesh. On the world body, that replaces only planes."""
        model = self._model
        in_groups = self._in_groups("geom", self._groups)
        is_plane = model.geom_type == mujoco.mjtGeom.mjGEOM_PLANE.value
        replaced = np.isin(model.geom_bodyid, list(covered_bodies)) & ((model.geom_bodyid > 0) | is_plane)
        visible = in_groups & ~replaced
        for body, shown in self._overridden("body").items():
            own = model.geom_bodyid == body
            # Showing a body spares its collision shapes, unless it has nothing else.
            visible[own & in_groups if shown and (own & in_groups).any() else own] = shown
        return self._finish("geom", visible, self._overridden("geom"))

    def sites(self) -> list[int]:
        model = self._model
        visible = self._in_groups("site", [each for each in self._sites if isinstance(each, int)])
        hidden_bodies = [body for body, shown in self._overridden("body").items() if not shown]
        visible &= ~np.isin(model.site_bodyid, hidden_bodies)
        for name in self._sites:
            if isinstance(name, str):
                visible[find_id(model, "site", name, "The scene")] = True
        # A site often has the name of its body or of a geom, and `show` then means that.
        taken = {*self._names["body"], *self._names["geom"]}
        overridden = {
            site: shown
            for site, shown in self._overridden("site").items()
            if not (shown and model.site(site).name in taken)
        }
        return self._finish("site", visible, overridden)

    def deformables(self, kind: str) -> list[int]:
        """`kind` is "flex", "skin" or "tendon". A fixed tendon has no path, and so is never drawn."""
        model, visible = self._model, self._in_groups(kind, DEFAULT_GROUPS)
        if kind != "tendon":
            return self._finish(kind, visible, self._overridden(kind))
        if ALL_TENDONS in self._overrides:
            visible[:] = self._overrides[ALL_TENDONS]
        is_spatial = model.wrap_type[model.tendon_adr] != mujoco.mjtWrap.mjWRAP_JOINT.value
        return [each for each in self._finish(kind, visible, self._overridden(kind)) if is_spatial[each]]

    def _in_groups(self, kind: str, groups: Collection[int]) -> np.ndarray:
        """As in MuJoCo, a group past either end counts as the nearest one."""
        return np.isin(np.clip(getattr(self._model, f"{kind}_group"), 0, GROUP_COUNT - 1), list(groups))

    def _overridden(self, kind: str) -> dict[int, bool]:
        """Return whether each part that the scene names is shown, by id."""
        names = enumerate(self._names[kind])
        return {index: self._overrides[name] for index, name in names if name in self._overrides}

    def _finish(self, kind: str, visible: np.ndarray, overridden: dict[int, bool]) -> list[int]:
        visible[list(overridden)] = list(overridden.values())
        return [
            each for each in np.flatnonzero(visible).tolist() if self._materials.rgba_of(kind, each)[3] > 0
        ]
