"""Triangle meshes of flexes, skins and tendons, from MuJoCo's visualiser. Each frame carries them anew."""

from collections import defaultdict
from collections.abc import Collection, Sequence

import mujoco
import numpy as np

from tickcam.scene.arrays import Arrays, pack
from tickcam.scene.world import Deformable
from tickcam.sim.visuals.materials import ModelMaterials
from tickcam.sim.visuals.visibility import Visibility

CAPSULE_SIDES = 12
CATENARY_SEGMENTS_MAX = 100  # MuJoCo's own limit for a slack tendon.


class DeformableMeshes:
    def __init__(
        self, model: mujoco.MjModel, materials: ModelMaterials, first_object: int, visibility: Visibility
    ) -> None:
        """Object ids count from `first_object`: every flex of the model, every skin, every tendon."""
        self._model = model
        self.parts: list[tuple[str, int]] = []  # The kind and the id of each record.
        records = []
        for kind, count in (("flex", model.nflex), ("skin", model.nskin), ("tendon", model.ntendon)):
            for index in visibility.deformables(kind):
                self.parts.append((kind, index))
                label = self._body_of(kind, index)
                material = materials.index_of(kind, index)
                records.append(Deformable(object=first_object + index, label=label, material=material))
            first_object += count
        self.records = tuple(records)
        self._kinds = {kind for kind, _ in self.parts}
        if self.parts:
            segments = 2 * model.nwrap + CATENARY_SEGMENTS_MAX * model.ntendon
            self._scene = mujoco.MjvScene(model, model.nflex + model.nskin + segments + 1)
            self._options = _options_for(self._kinds)

    def surfaces(self, data: mujoco.MjData) -> tuple[bytes, ...]:
        """Return a packed mesh for each record, in the world's frame.

        `data` must have had its kinematics run. It is written to, so it must not be the user's.
        """
        if not self.parts:
            return ()
        model = self._model
        everything = mujoco.mjtCatBit.mjCAT_ALL.value
        mujoco.mj_comPos(model, data)
        mujoco.mj_flex(model, data)
        if "tendon" in self._kinds:
            mujoco.mj_tendon(model, data)
        mujoco.mjv_updateScene(model, data, self._options, None, mujoco.MjvCamera(), everything, self._scene)
        segments = self._tendon_segments()
        meshes = []
        for kind, index in self.parts:
            if kind == "tendon":
                meshes.append(_tendon_mesh(segments[index]))
            else:
                meshes.append(self._flex_mesh(data, index) if kind == "flex" else self._skin_mesh(index))
        return tuple(map(pack, meshes))

    def _body_of(self, kind: str, index: int) -> int:
        """Return the body of its first site, bone, node or vertex."""
        model = self._model
        if kind == "tendon":
            path = slice(model.tendon_adr[index], model.tendon_adr[index] + model.tendon_num[index])
            sites = model.wrap_objid[path][model.wrap_type[path] == mujoco.mjtWrap.mjWRAP_SITE.value]
            return int(model.site_bodyid[sites[0]])
        if kind == "skin":
            return int(model.skin_bonebodyid[model.skin_boneadr[index]])
        if model.flex_interp[index]:
            return int(model.flex_nodebodyid[model.flex_nodeadr[index]])
        return max(0, int(model.flex_vertbodyid[model.flex_vertadr[index]]))

    def _tendon_segments(self) -> defaultdict[int, list[mujoco.MjvGeom]]:
        """Return the capsules that the visualiser made of each tendon. They wrap, and sag where slack."""
        segments = defaultdict(list)
        for geom in self._scene.geoms[: self._scene.ngeom]:
            if geom.objtype == mujoco.mjtObj.mjOBJ_TENDON.value:
                segments[geom.objid].append(geom)
        return segments

    def _flex_mesh(self, data: mujoco.MjData, flex: int) -> Arrays:
        model = self._model
        scene = self._scene
        if model.flex_dim[flex] == 1:
            start = model.flex_edgeadr[flex]
            ends = model.flex_vertadr[flex] + model.flex_edge[start : start + model.flex_edgenum[flex]]
            return _capsule_mesh(data.flexvert_xpos[ends], model.flex_radius[flex])
        corners = slice(3 * scene.flexfaceadr[flex], 3 * (scene.flexfaceadr[flex] + scene.flexfaceused[flex]))
        uvs = scene.flextexcoord.reshape(-1, 2)[corners] if model.flex_texcoordadr[flex] >= 0 else None
        vertices, normals = (array.reshape(-1, 3)[corners] for array in (scene.flexface, scene.flexnormal))
        return _mesh(vertices, normals, np.arange(len(vertices)).reshape(-1, 3), uvs)

    def _skin_mesh(self, skin: int) -> Arrays:
        model = self._model
        scene = self._scene
        first = model.skin_vertadr[skin]
        count = model.skin_vertnum[skin]
        first_uv = model.skin_texcoordadr[skin]
        vertices, normals = (
            array.reshape(-1, 3)[first : first + count] for array in (scene.skinvert, scene.skinnormal)
        )
        faces = model.skin_face[model.skin_faceadr[skin] :][: model.skin_facenum[skin]]
        return _mesh(
            vertices, normals, faces, model.skin_texcoord[first_uv:][:count] if first_uv >= 0 else None
        )


def _options_for(kinds: Collection[str]) -> mujoco.MjvOption:
    """Return options under which the visualiser tessellates every part of these kinds, and nothing else."""
    options = mujoco.MjvOption()
    flags = mujoco.mjtVisFlag
    options.flags[:] = options.geomgroup[:] = options.sitegroup[:] = 0
    options.flexgroup[:] = options.skingroup[:] = options.tendongroup[:] = 1
    by_kind = {"flex": flags.mjVIS_FLEXSKIN, "skin": flags.mjVIS_SKIN, "tendon": flags.mjVIS_TENDON}
    options.flags[[flags.mjVIS_STATIC.value, *(by_kind[kind].value for kind in kinds)]] = 1
    return options


def _tendon_mesh(capsules: Sequence[mujoco.MjvGeom]) -> Arrays:
    centers = np.reshape([each.pos for each in capsules], (-1, 3)).astype(np.float64)
    sizes = np.reshape([each.size for each in capsules], (-1, 3))
    halves = sizes[:, 2:] * np.reshape([each.mat for each in capsules], (-1, 3, 3))[:, :, 2]
    return _capsule_mesh(
        np.stack([centers - halves, centers + halves], axis=1), sizes[:, 0, None, None, None]
    )


def _mesh(vertices: np.ndarray, normals: np.ndarray, faces: np.ndarray, uvs: np.ndarray | None) -> Arrays:
    faces = faces.astype(np.int32)
    mesh = {"vertices": vertices.astype(np.float32), "normals": normals.astype(np.float32), "faces": faces}
    return mesh | {"face_normals": faces} | ({} if uvs is None else {"uvs": uvs, "face_uvs": faces})


def _capsule_mesh(ends: np.ndarray, radius: float | np.ndarray) -> Arrays:
    """Return one mesh with a capsule around each of (edges, 2, 3) segments."""
    along = ends[:, 1] - ends[:, 0]
    along = np.where(np.any(along, axis=1, keepdims=True), along, (0, 0, 1))
    along /= np.linalg.norm(along, axis=1, keepdims=True)
    across = np.cross(along, np.eye(3)[np.abs(along).argmin(axis=1)])
    across /= np.linalg.norm(across, axis=1, keepdims=True)
    angles = np.arange(CAPSULE_SIDES)[:, None] * 2 * np.pi / CAPSULE_SIDES
    ring = np.cos(angles) * across[:, None] + np.sin(angles) * np.cross(along, across)[:, None]
    latitudes = np.radians([-90, -45, 0, 0, 45, 90])[:, None, None]  # Of the rings, from tip to tip.
    end = [0, 0, 0, 1, 1, 1]  # The end of the segment that each ring is centered on.
    normals = np.cos(latitudes) * ring[:, None] + np.sin(latitudes) * along[:, None, None]
    vertices = ends[:, end, None] + radius * normals
    grid = np.arange(normals.size // 3).reshape(normals.shape[:3])
    next_around = np.roll(grid, -1, axis=2)
    a, b, c, d = grid[:, :-1], next_around[:, :-1], next_around[:, 1:], grid[:, 1:]
    faces = np.stack([a, b, c, a, c, d], axis=-1).reshape(-1, 3)
    return _mesh(vertices.reshape(-1, 3), normals.reshape(-1, 3), faces, None)
