"""A model's materials, textures and lights."""

import contextlib
import math
import os
import re
from typing import Literal

import mujoco
import numpy as np

from tickcam.errors import SceneError
from tickcam.scene.arrays import Arrays
from tickcam.scene.world import Light, Material, Texture
from tickcam.sim import mujoco_versions
from tickcam.sim.model.entities import Entities
from tickcam.sim.visuals.assets import ModelAssetCache

_DEFAULT_RGBA = [0.5, 0.5, 0.5, 1.0]
_COLOR_ROLES = (mujoco.mjtTextureRole.mjTEXROLE_RGB.value, mujoco.mjtTextureRole.mjTEXROLE_RGBA.value)
_ROLE = mujoco.mjtTextureRole
# The layers that may hold a factor's map, each with its channel.
_METALLIC_MAPS = ((_ROLE.mjTEXROLE_METALLIC.value, 0), (_ROLE.mjTEXROLE_ORM.value, 2))
_ROUGHNESS_MAPS = ((_ROLE.mjTEXROLE_ROUGHNESS.value, 0), (_ROLE.mjTEXROLE_ORM.value, 1))
_MAP_SAMPLES = 64  # Along each side, for a map's mean.
# Menagerie's models state no `metallic`: only its name tells that a material is metal.
_METAL_WORDS = {"metal", "metallic", "steel", "chrome", "aluminium", "aluminum"}
# Models give floors and wood a `reflectance` of up to this, for a little gloss.
_GLOSS_REFLECTANCE_MAX = 0.5
_LIGHT_KINDS = {
    mujoco.mjtLightType.mjLIGHT_SPOT.value: "spot",
    mujoco.mjtLightType.mjLIGHT_DIRECTIONAL.value: "directional",
    mujoco.mjtLightType.mjLIGHT_POINT.value: "point",
}


def _as_rgba(pixels: np.ndarray, is_cube: bool) -> Arrays:
    """Expand grey or RGB pixels to (faces, height, width, 4). A cube map has six faces, or one for all."""
    height, width, channels = pixels.shape
    rgba = np.full((height, width, 4), 255, np.uint8)
    rgba[..., :3] = pixels[..., :3] if channels >= 3 else pixels[..., :1]
    if channels in (2, 4):
        rgba[..., 3] = pixels[..., -1]
    return {"pixels": rgba.reshape(6 if is_cube and height == 6 * width else 1, -1, width, 4)}


def resolved_rgba(own: np.ndarray, material_ids: np.ndarray, mat_rgba: np.ndarray) -> np.ndarray:
    """As `ModelMaterials.rgba_of`, for (..., parts, 4) colours and (..., materials, 4) of their materials."""
    if not mat_rgba.shape[-2]:
        return own
    return np.where(takes_material(own, material_ids)[..., None], mat_rgba.take(material_ids, axis=-2), own)


def takes_material(own: np.ndarray, material_ids: np.ndarray) -> np.ndarray:
    """Tell which parts show their material's colour, and not their own."""
    return (material_ids >= 0) & (own == _DEFAULT_RGBA).all(axis=-1)


def _is_named_as_metal(name: str) -> bool:
    """Look at each word of the name, after any prefix of an attached model."""
    words = re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name.rpartition("/")[2])
    return any(word.lower() in _METAL_WORDS for word in words)


class ModelMaterials:
    """Collects the distinct materials of the parts that are drawn."""

    def __init__(self, model: mujoco.MjModel, asset_cache: ModelAssetCache) -> None:
        self._model = model
        self._asset_cache = asset_cache
        self._textures: dict[int, Texture | None] = {}
        self._map_means: dict[int, np.ndarray] = {}  # By texture, for each channel.
        self._indices: dict[Material, int] = {}
        self.undrawn: list[str] = []

    @property
    def records(self) -> tuple[Material, ...]:
        return tuple(self._indices)

    def rgba_of(self, kind: str, index: int) -> list[float]:
        """As in MuJoCo, a part's own colour wins over its material's unless it is the default."""
        own = getattr(self._model, f"{kind}_rgba")[index].tolist()
        material_id = getattr(self._model, f"{kind}_matid")[index]
        return own if material_id < 0 or own != _DEFAULT_RGBA else self._model.mat_rgba[material_id].tolist()

    def index_of(self, kind: str, index: int) -> int:
        """Add the material of a geom, site, tendon, flex or skin, and return its index in `records`."""
        model = self._model
        red, green, blue, alpha = self.rgba_of(kind, index)
        material_id = getattr(model, f"{kind}_matid")[index]
        material = Material(rgba=(red, green, blue, alpha))
        if material_id >= 0:
            textures = [
                int(texture) for texture in model.mat_texid[material_id, _COLOR_ROLES] if texture >= 0
            ]
            metallic, roughness = self._metallic_roughness(material_id, is_textured=bool(textures))
            material = Material(
                rgba=material.rgba,
                emission=float(model.mat_emission[material_id]),
                specular=float(model.mat_specular[material_id]),
                shininess=float(model.mat_shininess[material_id]),
                texture=self.texture(textures[0]) if textures else None,
                texrepeat=tuple(model.mat_texrepeat[material_id].tolist()),
                texuniform=bool(model.mat_texuniform[material_id]),
                texgen=mujoco_versions.projects_textures(),
                metallic=metallic,
                roughness=roughness,
            )
        return self.add(material)

    def add(self, material: Material) -> int:
        """Return a material's index in `records`, appending it if it is new."""
        return self._indices.setdefault(material, len(self._indices))

    def texture(self, index: int) -> Texture | None:
        if index not in self._textures:
            self._textures[index] = self._read_texture(index)
        return self._textures[index]

    def _metallic_roughness(self, material_id: int, *, is_textured: bool) -> tuple[float, float]:
        """Return what a material states, and else what its name and its Phong values suggest."""
        model = self._model
        metallic = self._stated_factor(material_id, model.mat_metallic, _METALLIC_MAPS)
        if metallic is None:
            reflectance = float(model.mat_reflectance[material_id])
            if _is_named_as_metal(model.material(material_id).name):
                metallic = 1.0
            elif reflectance > _GLOSS_REFLECTANCE_MAX and not is_textured:
                metallic = min(reflectance, 1.0)
        if not metallic:
            return 0.0, 1.0
        roughness = self._stated_factor(material_id, model.mat_roughness, _ROUGHNESS_MAPS)
        if roughness is None:
            # The roughness whose lobe is as wide as the Blinn-Phong highlight.
            exponent = 128 * max(0.0, float(model.mat_shininess[material_id]))
            roughness = math.sqrt(math.sqrt(2 / (exponent + 2)))
        return metallic, roughness

    def _stated_factor(
        self, material_id: int, factors: np.ndarray, maps: tuple[tuple[int, int], ...]
    ) -> float | None:
        """Return a factor times the mean of its map, or None for neither. MuJoCo's default factor is -1."""
        factor = float(factors[material_id])
        stated = min(factor, 1.0) if factor >= 0 else None
        for role, channel in maps:
            texture = int(self._model.mat_texid[material_id, role])
            if texture >= 0:
                return self._map_mean(texture, channel) * (1.0 if stated is None else stated)
        return stated

    def _map_mean(self, texture: int, channel: int) -> float:
        """A map that cannot be read counts as 0, since MuJoCo draws the model without it."""
        if texture not in self._map_means:
            self._map_means[texture] = np.zeros(1)
            with contextlib.suppress(ValueError, RuntimeError, mujoco.FatalError):
                if not self._path_of(texture).lower().endswith(".ktx"):
                    pixels, _ = mujoco_versions.texture_pixels(self._model, texture)
                    step = max(min(pixels.shape[:2]) // _MAP_SAMPLES, 1)
                    self._map_means[texture] = pixels[::step, ::step].mean(axis=(0, 1)) / 255
        return float(self._map_means[texture].take(channel, mode="clip"))

    def _read_texture(self, index: int) -> Texture | None:
        model = self._model
        is_cube = bool(model.tex_type[index] != mujoco.mjtTexture.mjTEXTURE_2D.value)
        kind: Literal["2d", "cube"] = "cube" if is_cube else "2d"
        path = self._path_of(index)
        if path.lower().endswith(".ktx"):
            self.undrawn.append(f"KTX texture {path!r}")
            return None
        try:
            pixels, space = mujoco_versions.texture_pixels(model, index)
        except (ValueError, RuntimeError, mujoco.FatalError) as error:
            raise SceneError(f"Cannot read the texture {path!r}: {error}. Check its path.") from None
        sources: Arrays = {kind: np.ascontiguousarray(pixels)}
        asset = self._asset_cache.from_arrays(sources, lambda arrays: _as_rgba(arrays[kind], is_cube))
        srgb = bool(space == mujoco.mjtColorSpace.mjCOLORSPACE_SRGB.value)
        return Texture(kind=kind, asset=asset.digest, srgb=srgb)

    def _path_of(self, index: int) -> str:
        start = self._model.tex_pathadr[index]
        paths = self._model.paths
        return os.fsdecode(paths[start : paths.index(0, start)]) if start >= 0 else ""


def drawn_lights(model: mujoco.MjModel) -> list[int]:
    """Return the ids of the lights that the world has, after its headlight."""
    return [n for n in range(model.nlight) if model.light_active[n] and model.light_type[n] in _LIGHT_KINDS]


def read_lights(model: mujoco.MjModel, entities: Entities) -> tuple[Light, ...]:
    lights = []
    head = model.vis.headlight
    if head.active:
        ambient, diffuse, specular = (tuple(c.tolist()) for c in (head.ambient, head.diffuse, head.specular))
        lights.append(Light(kind="head", ambient=ambient, diffuse=diffuse, specular=specular))
    for index in drawn_lights(model):
        tracker = entities.of_light(index)  # A light that tracks or targets a body is an entity of its own.
        lights.append(
            Light(
                kind=_LIGHT_KINDS[model.light_type[index]],  # type: ignore[arg-type]
                entity=int(model.light_bodyid[index]) if tracker is None else tracker,
                pos=tuple(model.light_pos[index].tolist()) if tracker is None else (0.0, 0.0, 0.0),
                direction=tuple(model.light_dir[index].tolist()) if tracker is None else (1.0, 0.0, 0.0),
                ambient=tuple(model.light_ambient[index].tolist()),
                diffuse=tuple(model.light_diffuse[index].tolist()),
                specular=tuple(model.light_specular[index].tolist()),
                attenuation=tuple(model.light_attenuation[index].tolist()),
                cutoff_deg=float(model.light_cutoff[index]),
                exponent=float(model.light_exponent[index]),
                casts_shadow=bool(model.light_castshadow[index] and model.vis.quality.shadowsize > 0),
            )
        )
    return tuple(lights)
