"""Reduces a material's shader network to a base colour, with the texture or the primvar that feeds it."""

import io
import os
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from PIL import Image
from pxr import Ar, Sdf, Usd, UsdShade

from tickcam.errors import SceneError
from tickcam.scene.formats.usd.stage import ComposedStage

_RENDER_CONTEXTS = ("", "mtlx", "mdl")
_TRANSFORMS_MAX = 16  # In one chain of texture coordinates, which could be a cycle.


@dataclass(frozen=True, kw_only=True)
class SurfaceShading:
    """The default is a gprim with no material. Colours are linear light."""

    color: np.ndarray | None = None  # (3,). It multiplies the image, and stands in for a missing primvar.
    color_primvar: str | None = "displayColor"
    opacity: float = 1.0
    opacity_primvar: str | None = "displayOpacity"
    image: Image.Image | None = None
    uv_primvar: str = "st"
    T_image_uv: np.ndarray = field(default_factory=lambda: np.eye(3))
    metallic: float = 0.0
    roughness: float = 0.5


class MaterialReader:
    """Reads UsdPreviewSurface, and the like inputs of Omniverse's OmniPBR."""

    def __init__(self, stage: ComposedStage) -> None:
        self._stage = stage
        self._images: dict[str, Image.Image] = {}
        self._shadings: dict[Sdf.Path, SurfaceShading] = {}
        self.undrawn: list[str] = []

    def read(self, material: Usd.Prim | None) -> SurfaceShading:
        if material is None:
            return SurfaceShading()
        if material.GetPath() not in self._shadings:
            self._shadings[material.GetPath()] = self._read_network(UsdShade.Material(material))
        return self._shadings[material.GetPath()]

    def _read_network(self, material: UsdShade.Material) -> SurfaceShading:
        shaders = [material.ComputeSurfaceSource(context)[0] for context in _RENDER_CONTEXTS]
        for shader in filter(None, shaders):
            if "UsdPreviewSurface" in _kind(shader):
                return self._preview_surface(shader)
            if (shader.GetSourceAssetSubIdentifier("mdl") or "").startswith("OmniPBR"):
                return self._omni_pbr(shader)
        if any(shaders):
            self.undrawn.append("the colours of materials with no UsdPreviewSurface")
        return SurfaceShading()

    def _preview_surface(self, shader: UsdShade.Shader) -> SurfaceShading:
        opacity = self._number(shader, "opacity", 1.0)
        threshold = self._number(shader, "opacityThreshold", 0.0)
        opacity_node = _upstream_node(shader, "opacity")
        if "UsdUVTexture" in _kind(opacity_node):
            self.undrawn.append("opacity textures")
        shading = SurfaceShading(
            color=self._vector(shader, "diffuseColor", (0.18, 0.18, 0.18)),
            color_primvar=None,
            opacity=float(opacity >= threshold) if threshold > 0 else opacity,
            opacity_primvar=self._primvar_name(opacity_node),
            metallic=self._number(shader, "metallic", 0.0),
            roughness=self._number(shader, "roughness", 0.5),
        )
        node = _upstream_node(shader, "diffuseColor")
        if node is None and not np.any(shading.color):
            # Scans are exported as unlit: black, with their photograph as the emission.
            node = _upstream_node(shader, "emissiveColor")
        if node is None:
            return shading
        if "UsdPrimvarReader" in _kind(node):
            fallback = self._vector(node, "fallback", (0, 0, 0))
            return replace(shading, color=fallback, color_primvar=self._primvar_name(node))
        if "UsdUVTexture" not in _kind(node):
            self.undrawn.append(f"colours from {_kind(node) or 'unnamed'} nodes")
            return replace(shading, color=None, color_primvar="displayColor")
        shading = self._with_image(shading, node, "file", self._vector(node, "scale", (1, 1, 1)))
        T_image_uv = np.eye(3)
        node = _upstream_node(node, "st")
        for _ in range(_TRANSFORMS_MAX):
            if node is None or "UsdTransform2d" not in _kind(node):
                break
            T_image_uv = T_image_uv @ self._uv_transform(node, "scale", "rotation", "translation")
            node = _upstream_node(node, "in")
        return replace(shading, T_image_uv=T_image_uv, uv_primvar=self._primvar_name(node) or "st")

    def _omni_pbr(self, shader: UsdShade.Shader) -> SurfaceShading:
        tint = self._vector(shader, "diffuse_tint", (1, 1, 1))
        shading = SurfaceShading(
            color=tint * self._vector(shader, "diffuse_color_constant", (0.2, 0.2, 0.2)),
            color_primvar=None,
            opacity_primvar=None,
            T_image_uv=self._uv_transform(shader, "texture_scale", "texture_rotate", "texture_translate"),
            metallic=self._number(shader, "metallic_constant", 0.0),
            roughness=self._number(shader, "reflection_roughness_constant", 0.5),
        )
        return self._with_image(shading, shader, "diffuse_texture", tint)

    def _with_image(
        self, shading: SurfaceShading, shader: UsdShade.Shader, name: str, factor: np.ndarray
    ) -> SurfaceShading:
        asset = self._value(shader, name)
        if not (isinstance(asset, Sdf.AssetPath) and asset.path):
            return shading
        suffix = os.path.splitext(asset.path.rstrip("]"))[1].lower()
        if "<UDIM>" in asset.path or suffix not in Image.registered_extensions():
            self.undrawn.append("UDIM textures" if "<UDIM>" in asset.path else f"{suffix} textures")
            return replace(shading, color=None, color_primvar="displayColor")
        if not asset.resolvedPath:
            raise SceneError(
                f"it needs {asset.path!r}, which is missing. Put that where the stage expects it."
            )
        if asset.resolvedPath not in self._images:
            self._stage.watch(asset.resolvedPath)
            self._images[asset.resolvedPath] = _read_image(asset)
        return replace(shading, color=factor, image=self._images[asset.resolvedPath])

    def _uv_transform(self, node: UsdShade.Shader, scale: str, rotation: str, translation: str) -> np.ndarray:
        """Scale, then turn anticlockwise, then move. The arguments name the node's inputs."""
        angle = np.radians(self._number(node, rotation, 0.0))
        turn = np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]])
        T_out_in = np.eye(3)
        T_out_in[:2, :2] = turn * self._vector(node, scale, (1, 1))
        T_out_in[:2, 2] = self._vector(node, translation, (0, 0))
        return T_out_in

    def _primvar_name(self, node: UsdShade.Shader | None) -> str | None:
        return str(self._value(node, "varname")) if "UsdPrimvarReader" in _kind(node) else None

    def _value(self, node: UsdShade.Shader, name: str) -> Any:
        """Return an input's constant, which may be its material's or its node graph's, or None."""
        source = _source(node, name)
        return source.Get(self._stage.time) if source and UsdShade.Input.IsInput(source) else None

    def _number(self, node: UsdShade.Shader, name: str, default: float) -> float:
        return float(self._vector(node, name, (default,))[0])

    def _vector(self, node: UsdShade.Shader, name: str, default: tuple[float, ...]) -> np.ndarray:
        value = self._value(node, name)
        vector = np.ravel(default if value is None else value)
        if vector.dtype.kind not in "fiub" or len(vector) < len(default) or not np.isfinite(vector).all():
            raise SceneError(f"the input {name} of {node.GetPath()} is {value!r}. Give finite numbers.")
        return vector[: len(default)].astype(float)


def _read_image(asset: Sdf.AssetPath) -> Image.Image:
    opened = Ar.GetResolver().OpenAsset(Ar.ResolvedPath(asset.resolvedPath))  # It may lie in a usdz.
    if not opened:
        raise SceneError(f"its texture {asset.path!r} cannot be read. Check its permissions.")
    try:
        return Image.open(io.BytesIO(opened.GetBuffer() if opened.GetSize() else b"")).convert("RGB")
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError):
        raise SceneError(f"its texture {asset.path!r} is damaged or too large. Export it again.") from None


def _kind(node: UsdShade.Shader | None) -> str:
    return (node.GetShaderId() or "") if node else ""


def _source(node: UsdShade.Shader, name: str) -> Usd.Attribute | None:
    """Follow an input through node graphs, to the input that has its value or the output that makes it."""
    port = node.GetInput(name)
    return next(iter(port.GetValueProducingAttributes()), None) if port else None


def _upstream_node(node: UsdShade.Shader, name: str) -> UsdShade.Shader | None:
    source = _source(node, name)
    return UsdShade.Shader(source.GetPrim()) if source and UsdShade.Output.IsOutput(source) else None
