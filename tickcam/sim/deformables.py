"""The surfaces of flexes and skins, which travel with each frame. MuJoCo's own visualiser shapes them."""

import mujoco
import numpy as np

from tickcam.scene.arrays import Arrays, pack
from tickcam.scene.world import Deformable
from tickcam.sim.materials import GROUPS_DRAWN, Materials

ROPE_SIDES = 12


class Deformables:
    def __init__(
        self, model: mujoco.MjModel, materials: Materials, first_object: int, hidden: tuple[str, ...]
    ) -> None:
        """Objects are numbered from `first_object`: every flex of the model, and then every skin."""
        self._model = model
        self._parts: list[tuple[str, int]] = []
        self.records: tuple[Deformable, ...] = ()
        everything = [("flex", n) for n in range(model.nflex)] + [("skin", n) for n in range(model.nskin)]
        for number, (kind, index) in enumerate(everything, first_object):
            group, rgba, source = (
                getattr(model, f"{kind}_{field}")[index] for field in ("group", "rgba", "matid")
            )
            name = mujoco.mj_id2name(model, mujoco.mju_str2Type(kind), index)
            if group < GROUPS_DRAWN and name not in hidden and materials.colour(rgba, source)[3] > 0:
                self._parts.append((kind, index))
                material = materials.index(rgba, source)
                self.records += (
                    Deformable(object=number, label=self._body_of(kind, index), material=material),
                )
        if self._parts:
            self._scene, self._options = mujoco.MjvScene(model, len(everything) + 1), _only_deformables()

    def surfaces(self, data: mujoco.MjData) -> tuple[bytes, ...]:
        """Return a mesh for each record, in the world's frame. `data` is our own, after kinematics."""
        if not self._parts:
            return ()
        model, everything = self._model, mujoco.mjtCatBit.mjCAT_ALL.value
        mujoco.mj_comPos(model, data)
        mujoco.mj_flex(model, data)
        mujoco.mjv_updateScene(model, data, self._options, None, mujoco.MjvCamera(), everything, self._scene)
        return tuple(
            pack(self._flex(data, n) if kind == "flex" else self._skin(n)) for kind, n in self._parts
        )

    def _body_of(self, kind: str, index: int) -> int:
        """Return the body of its first bone, node or vertex."""
        model = self._model
        if kind == "skin":
            return int(model.skin_bonebodyid[model.skin_boneadr[index]])
        if model.flex_interp[index]:
            return int(model.flex_nodebodyid[model.flex_nodeadr[index]])
        return max(0, int(model.flex_vertbodyid[model.flex_vertadr[index]]))

    def _flex(self, data: mujoco.MjData, flex: int) -> Arrays:
        model, scene = self._model, self._scene
        if model.flex_dim[flex] == 1:
            start = model.flex_edgeadr[flex]
            ends = model.flex_vertadr[flex] + model.flex_edge[start : start + model.flex_edgenum[flex]]
            return _tubes(data.flexvert_xpos[ends], model.flex_radius[flex])
        corners = slice(3 * scene.flexfaceadr[flex], 3 * (scene.flexfaceadr[flex] + scene.flexfaceused[flex]))
        uvs = scene.flextexcoord.reshape(-1, 2)[corners] if model.flex_texcoordadr[flex] >= 0 else None
        vertices, normals = (array.reshape(-1, 3)[corners] for array in (scene.flexface, scene.flexnormal))
        return _mesh(vertices, normals, np.arange(len(vertices)).reshape(-1, 3), uvs)

    def _skin(self, skin: int) -> Arrays:
        model, scene = self._model, self._scene
        first, count, first_uv = (
            model.skin_vertadr[skin],
            model.skin_vertnum[skin],
            model.skin_texcoordadr[skin],
        )
        vertices, normals = (
            array.reshape(-1, 3)[first : first + count] for array in (scene.skinvert, scene.skinnormal)
        )
        faces = model.skin_face[model.skin_faceadr[skin] :][: model.skin_facenum[skin]]
        return _mesh(
            vertices, normals, faces, model.skin_texcoord[first_uv:][:count] if first_uv >= 0 else None
        )


def _only_deformables() -> mujoco.MjvOption:
    options, flags = mujoco.MjvOption(), mujoco.mjtVisFlag
    options.flags[:] = options.geomgroup[:] = options.sitegroup[:] = options.tendongroup[:] = 0
    options.flags[[flags.mjVIS_FLEXSKIN.value, flags.mjVIS_SKIN.value, flags.mjVIS_STATIC.value]] = 1
    return options


def _mesh(vertices: np.ndarray, normals: np.ndarray, faces: np.ndarray, uvs: np.ndarray | None) -> Arrays:
    faces = faces.astype(np.int32)
    mesh = {"vertices": vertices.astype(np.float32), "normals": normals.astype(np.float32), "faces": faces}
    return mesh | {"face_normals": faces} | ({} if uvs is None else {"uvs": uvs, "face_uvs": faces})


def _tubes(ends: np.ndarray, radius: float) -> Arrays:
    """Return a capsule around each of (edges, 2, 3) segments."""
    along = ends[:, 1] - ends[:, 0]
    along = np.where(np.any(along, axis=1, keepdims=True), along, (0, 0, 1))
    along /= np.linalg.norm(along, axis=1, keepdims=True)
    across = np.cross(along, np.eye(3)[np.abs(along).argmin(axis=1)])
    across /= np.linalg.norm(across, axis=1, keepdims=True)
    angles = np.arange(ROPE_SIDES)[:, None] * 2 * np.pi / ROPE_SIDES
    ring = np.cos(angles) * across[:, None] + np.sin(angles) * np.cross(along, across)[:, None]
    # Rings from tip to tip: their latitudes, and the end of the segment that each is centred on.
    latitudes, end = np.radians([-90, -45, 0, 0, 45, 90])[:, None, None], [0, 0, 0, 1, 1, 1]
    normals = np.cos(latitudes) * ring[:, None] + np.sin(latitudes) * along[:, None, None]
    vertices = ends[:, end, None] + radius * normals
    grid = np.arange(normals.size // 3).reshape(normals.shape[:3])
    turned = np.roll(grid, -1, axis=2)
    a, b, c, d = grid[:, :-1], turned[:, :-1], turned[:, 1:], grid[:, 1:]
    faces = np.stack([a, b, c, a, c, d], axis=-1).reshape(-1, 3)
    return _mesh(vertices.reshape(-1, 3), normals.reshape(-1, 3), faces, None)
