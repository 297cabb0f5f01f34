"""Turns overrides of a model's colours and lights into those of the world that workers draw."""

import copy

import mujoco
import numpy as np

from tickcam.runtime.batch_arguments import check_rows
from tickcam.scene.arrays import Arrays
from tickcam.sim.batch.fields import COLOR_FIELDS, COLORED_KINDS, LIGHT_COLORS, LIGHT_FIELDS, RowValues
from tickcam.sim.visuals.materials import drawn_lights, resolved_rgba, takes_material
from tickcam.sim.visuals.visual_scene import VisualScene


class HiddenParts:
    """The parts that a model hides by an alpha of 0, and its inactive lights. Overrides may show them."""

    def __init__(self, model: mujoco.MjModel) -> None:
        self._model = model
        self._ids = {}
        for kind in COLORED_KINDS:
            own = getattr(model, f"{kind}_rgba")
            rgba = resolved_rgba(own, getattr(model, f"{kind}_matid"), model.mat_rgba)
            self._ids[kind] = np.flatnonzero(rgba[:, 3] <= 0)
        self._lights = np.flatnonzero(model.light_active == 0)

    def are_shown(self, values: RowValues) -> bool:
        """Tell whether any row shows one of them."""
        if values.varies("light_active") and values["light_active"][:, self._lights].any():
            return True
        return values.varies(*COLOR_FIELDS) and any(
            (_rgba(self._model, values, kind, ids)[..., 3] > 0).any()
            for kind, ids in self._ids.items()
            if len(ids)
        )

    def model_with_all_shown(self) -> mujoco.MjModel:
        model = copy.copy(self._model)
        for kind, ids in self._ids.items():
            getattr(model, f"{kind}_rgba")[ids] = 1
        model.light_active[:] = 1
        return model


class AppearanceOverrides:
    def __init__(self, model: mujoco.MjModel, visuals: VisualScene, *, shows_hidden: bool) -> None:
        """With `shows_hidden` the model is one with all shown, so every row needs its colours and lights."""
        self._model = model
        self._shows_hidden = shows_hidden
        world = visuals.world
        parts = {geom.object: ("geom", geom.object) for geom in world.geoms if geom.object < model.ngeom}
        parts |= {
            object: ("site", site) for object, site in zip(visuals.site_objects, visuals.sites, strict=True)
        }
        # By override: its values in the world, and the columns and the ids of each kind of part.
        self._colors = {
            "geom_rgba": (
                np.reshape([world.materials[each.material].rgba for each in world.geoms], (-1, 4)),
                _columns_by_kind([parts.get(geom.object) for geom in world.geoms]),
            ),
            "deformable_rgba": (
                np.reshape([world.materials[each.material].rgba for each in world.deformables], (-1, 4)),
                _columns_by_kind(list(visuals.deformables.parts)),
            ),
        }
        self._shadow_geoms = np.array([geom.object for geom in world.shadow_geoms], int)
        self._lights = np.array(drawn_lights(model), int)
        self._has_headlight = len(world.lights) > len(self._lights)
        self._light_pos = np.reshape([light.pos for light in world.lights], (-1, 3))
        self._light_direction = np.reshape([light.direction for light in world.lights], (-1, 3))
        # A light that tracks a body is placed by kinematics instead.
        is_fixed = [visuals.entities.of_light(light) is None for light in self._lights.tolist()]
        self._fixed_lights = self._lights[is_fixed]
        self._fixed_columns = np.flatnonzero(is_fixed) + self._has_headlight

    def check(self, values: RowValues) -> None:
        """No override reaches a geom that only casts a shadow, so it must stay visible."""
        if len(self._shadow_geoms) and values.varies("geom_rgba", "mat_rgba"):
            alphas = np.ones((values.count, self._model.ngeom), np.float32)
            alphas[:, self._shadow_geoms] = _rgba(self._model, values, "geom", self._shadow_geoms)[..., 3]
            requirement = "above 0 for a geom that casts the shadow of its body's splat"
            check_rows(alphas > 0, alphas, "alpha", f"{requirement}, in geom_rgba and mat_rgba")

    def of(self, values: RowValues) -> Arrays:
        """Return arrays for `WorldStateFrame.overrides`."""
        overrides: Arrays = {}
        if self._shows_hidden or values.varies(*COLOR_FIELDS):
            overrides |= self._color_overrides(values)
        if self._shows_hidden or values.varies(*LIGHT_FIELDS):
            overrides |= self._light_overrides(values)
        if values.varies("splat_tint"):
            overrides["splat_tint"] = values["splat_tint"]
        return {name: array for name, array in overrides.items() if array.size}

    def _color_overrides(self, values: RowValues) -> Arrays:
        overrides = {}
        for name, (loaded, kinds) in self._colors.items():
            if not kinds:
                continue
            rgba = _repeated(loaded, values.count)
            for kind, (columns, ids) in kinds.items():
                rgba[:, columns] = _rgba(self._model, values, kind, ids)
            np.maximum(rgba[..., 3], 0, out=rgba[..., 3])
            overrides[name] = rgba
        return overrides

    def _light_overrides(self, values: RowValues) -> Arrays:
        overrides = {}
        for name, field, loaded in (
            ("light_pos", "light_pos", self._light_pos),
            ("light_direction", "light_dir", self._light_direction),
        ):
            if values.varies(field):
                overrides[name] = _repeated(loaded, values.count)
                overrides[name][:, self._fixed_columns] = values[field][:, self._fixed_lights]
        for color in LIGHT_COLORS:
            if self._shows_hidden or values.varies(
                "light_active", f"light_{color}", f"vis.headlight.{color}"
            ):
                overrides[f"light_{color}"] = self._light_colors(values, color)
        return overrides

    def _light_colors(self, values: RowValues, color: str) -> np.ndarray:
        """Return (rows, lights, 3). An inactive light is black."""
        is_active = values["light_active"][:, self._lights, None] != 0
        columns = [np.where(is_active, values[f"light_{color}"][:, self._lights], 0)]
        if self._has_headlight:
            columns.insert(0, values[f"vis.headlight.{color}"][:, None])
        return np.concatenate(columns, axis=1, dtype=np.float64)


def _rgba(model: mujoco.MjModel, values: RowValues, kind: str, ids: np.ndarray) -> np.ndarray:
    """Return (rows, ids, 4): the colours of some parts of one kind."""
    own = values.of_parts(f"{kind}_rgba", ids)
    material_ids = getattr(model, f"{kind}_matid")[ids]
    if values.varies(f"{kind}_rgba") or not values.count:
        return resolved_rgba(own, material_ids, values["mat_rgba"])
    # Each part has the same source in every row, so one gather will do.
    sources = np.where(takes_material(own[0], material_ids), len(ids) + material_ids, np.arange(len(ids)))
    return np.concatenate([own, values["mat_rgba"]], axis=1).take(sources, axis=1)


def _columns_by_kind(parts: list[tuple[str, int] | None]) -> dict[str, np.ndarray]:
    """Return (2, parts) for each kind: where its parts are in the list, and their ids. None is no part."""
    pairs: dict[str, list[tuple[int, int]]] = {}
    for column, part in enumerate(parts):
        if part:
            kind, index = part
            pairs.setdefault(kind, []).append((column, index))
    return {kind: np.array(each).T for kind, each in pairs.items()}


def _repeated(array: np.ndarray, count: int) -> np.ndarray:
    return np.repeat(array[None].astype(np.float64), count, axis=0)
