"""Turns a URDF's `<visual>` elements into geoms with no mass and no contacts."""

import logging
from pathlib import Path
from xml.etree.ElementTree import Element

import mujoco
import numpy as np
from PIL import Image

from tickcam.errors import InputError
from tickcam.geometry import transforms
from tickcam.scene.arrays import unpack
from tickcam.sim.model.mesh_files import FallbackMaterial, MeshFile, read_mesh_file
from tickcam.sim.model.urdf.meshes import add_visual_mesh, file_transform
from tickcam.sim.model.urdf.paths import AssetPaths

log = logging.getLogger("tickcam")

VISUAL_GROUP = 1  # As in MuJoCo's importer.
_CUBE_SIDE_MAX = 1024


class UrdfVisuals:
    """Adds visuals to one spec. Links that show the same mesh or texture share it."""

    def __init__(self, urdf: Path, robot: Element, spec: mujoco.MjSpec, paths: AssetPaths) -> None:
        self._urdf = urdf
        self._spec = spec
        self._paths = paths
        # A material may be defined in one link and named in another. The first definition holds.
        defined = [*robot.iterfind("material"), *robot.iterfind("link/*/material")]
        self._named = {each.get("name"): each for each in reversed(defined) if len(each)}
        self._materials: dict[tuple[str, str], FallbackMaterial] = {}
        self._files: dict[object, MeshFile] = {}
        self._has_area: dict[str, bool] = {}

    def add(self, body: mujoco.MjsBody, geom: mujoco.MjsGeom, visual: Element) -> None:
        """Finish the geom that MuJoCo made of a primitive, or the placeholder of a mesh."""
        material = self._read_material(visual.find("material"))
        mesh = visual.find("geometry/mesh")
        if mesh is None:
            self._apply_to_primitive(geom, material)
        else:
            self._add_parts(body, geom, self._read_mesh(mesh, material))
        name = visual.get("name")
        if name and self._spec.geom(name) is None:
            geom.name = name

    def _read_material(self, element: Element | None) -> FallbackMaterial:
        if element is not None and not len(element):
            element = self._named.get(element.get("name"))
        if element is None:
            return FallbackMaterial()
        rgba = next((each.get("rgba", "") for each in element.iterfind("color")), "")
        file = next((each.get("filename", "") for each in element.iterfind("texture")), "")
        if (rgba, file) not in self._materials:
            color = self._parse_floats(rgba, 4, "rgba") if rgba else FallbackMaterial().rgba
            image = self._read_image(file) if file else None
            self._materials[rgba, file] = FallbackMaterial(color, image)
        return self._materials[rgba, file]

    def _read_image(self, name: str) -> Image.Image | None:
        try:
            with Image.open(self._paths.find(name)) as image:
                return image.convert("RGB")
        except InputError as error:
            log.warning("%s Its links are drawn without that texture.", error)
            return None
        except (OSError, ValueError, Image.DecompressionBombError) as error:
            raise InputError(f"{self._urdf}: the texture {name!r} cannot be read ({error}).") from None

    def _parse_floats(self, text: str, count: int, attribute: str) -> tuple[float, ...]:
        try:
            numbers = tuple(map(float, text.split()))
        except ValueError:
            numbers = ()
        if len(numbers) != count or not np.isfinite(numbers).all():
            raise InputError(f'{self._urdf}: {attribute}="{text}" must be {count} numbers between spaces.')
        return numbers

    def _apply_to_primitive(self, geom: mujoco.MjsGeom, material: FallbackMaterial) -> None:
        geom.rgba = material.rgba
        if material.image is not None:
            side = min(max(material.image.size), _CUBE_SIDE_MAX)
            pixels = np.asarray(material.image.resize((side, side)))
            geom.rgba = 1, 1, 1, material.rgba[3]
            geom.material = self._textured_material(
                f"cube_{id(material)}", np.vstack([pixels] * 6), cube=True
            )

    def _read_mesh(self, mesh: Element, material: FallbackMaterial) -> MeshFile:
        path = self._paths.find(mesh.get("filename", ""))
        scale = self._parse_floats(mesh.get("scale", "1 1 1"), 3, "scale")
        key = (path, scale, material.rgba, id(material.image))
        if key not in self._files:
            self._files[key] = read_mesh_file(path, file_transform(path, scale), fallback=material, ros=True)
            for each in self._files[key].undrawn:
                log.warning("%s: %s is not drawn.", self._urdf, each)
        return self._files[key]

    def _add_parts(self, body: mujoco.MjsBody, placeholder: mujoco.MjsGeom, file: MeshFile) -> None:
        """The first part takes over the placeholder, since to delete a geom MuJoCo copies the whole spec."""
        T_body_file = transforms.transform_from_pose((*placeholder.pos, *placeholder.quat))
        placeholder.rgba[3] = 0  # In case there is no part.
        for part in file.parts:
            if part.mesh not in self._has_area:
                self._has_area[part.mesh] = add_visual_mesh(self._spec, part.mesh, file.assets[part.mesh])
        for index, part in enumerate(part for part in file.parts if self._has_area[part.mesh]):
            geom = (
                body.add_geom(group=VISUAL_GROUP, contype=0, conaffinity=0, density=0)
                if index
                else placeholder
            )
            T_body_part = T_body_file @ transforms.transform_from_pose((*part.pos, *part.quat_wxyz))
            geom.type = mujoco.mjtGeom.mjGEOM_MESH
            geom.meshname = part.mesh
            geom.pos = T_body_part[:3, 3]
            geom.quat = transforms.quat_from_rotation(T_body_part[:3, :3])
            geom.rgba = part.material.rgba
            texture = part.material.texture
            if texture:
                geom.material = self._textured_material(
                    texture.asset, unpack(file.assets[texture.asset])["pixels"][0]
                )

    def _textured_material(self, name: str, pixels: np.ndarray, *, cube: bool = False) -> str:
        """Return the name of a material with this texture."""
        if self._spec.material(name) is None:
            kind = mujoco.mjtTexture.mjTEXTURE_CUBE if cube else mujoco.mjtTexture.mjTEXTURE_2D
            height, width, _ = pixels.shape
            texture = self._spec.add_texture(name=name, type=kind, width=width, height=height, nchannel=3)
            texture.data = pixels[..., :3].tobytes()
            material = self._spec.add_material(name=name)
            material.textures[mujoco.mjtTextureRole.mjTEXROLE_RGB.value] = name
        return name
