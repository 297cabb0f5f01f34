"""glTF's transforms, accessors and buffers decode to what closed forms say."""

import numpy as np
import pytest
from scipy.spatial.transform import Rotation
from scipy.special import sph_harm_y

from tests.support import splat_files as files
from tests.support.splat_files import glb_bytes, gltf_bytes, gltf_parts, write
from tests.support.splat_scenes import random_cloud
from tests.support.worlds import data_path
from tickcam import load_splats
from tickcam.errors import SceneError, TickcamWarning

CLOUD = random_cloud(0, 50, degree=3)


def covariances(cloud):
    axes = Rotation.from_quat(np.roll(cloud["quats_wxyz"], -1, axis=1)).as_matrix() * cloud["scales"][:, None]
    return axes @ axes.swapaxes(1, 2)


def colors(sh, direction):
    polar = np.arccos(direction[2])
    azimuth = np.arctan2(direction[1], direction[0])
    orders = [(degree, m) for degree in range(4) for m in range(-degree, degree + 1)]
    values = [sph_harm_y(degree, abs(m), polar, azimuth) * (2**0.5 if m else 1) for degree, m in orders]
    return np.array([v.imag if m < 0 else v.real for v, (_, m) in zip(values, orders, strict=True)]) @ sh


@pytest.mark.parametrize("stretch", [(2, 2, 2), (0.5, 1, 3)])
def test_nodes_move_means_covariances_and_colors(tmp_path, stretch):
    outer, inner = Rotation.random(2, random_state=1)
    T_scene_parent = np.eye(4)
    T_scene_parent[:3] = np.column_stack([outer.as_matrix(), (1, 2, 3)])
    child = {"mesh": 0, "rotation": inner.as_quat().tolist(), "scale": stretch, "translation": [4, 5, 6]}
    nodes = [{"matrix": T_scene_parent.T.ravel().tolist(), "children": [1]}, child, {"mesh": 0}]
    cloud = load_splats(write(tmp_path / "a", glb_bytes(*gltf_parts(CLOUD, nodes=nodes))))
    linear = (outer * inner).as_matrix() * stretch
    assert cloud.up == "+y"
    np.testing.assert_allclose(
        cloud.means, CLOUD["means"] @ linear.T + outer.apply([4, 5, 6]) + (1, 2, 3), atol=1e-5
    )
    np.testing.assert_allclose(covariances(vars(cloud)), linear @ covariances(CLOUD) @ linear.T, atol=1e-6)
    for direction in Rotation.random(5, random_state=2).apply([0, 0, 1]):
        np.testing.assert_allclose(
            colors(cloud.sh, (outer * inner).apply(direction)), colors(CLOUD["sh"], direction), atol=1e-5
        )


@pytest.mark.parametrize(("signed", "unsigned"), [("i1", "u1"), ("i2", "u2")])
def test_normalized_integers(tmp_path, signed, unsigned):
    kinds = {"quats_wxyz": signed, "scales": unsigned, "opacities": unsigned}
    coded = {name: np.round(CLOUD[name] * np.iinfo(kind).max).astype(kind) for name, kind in kinds.items()}
    cloud = load_splats(write(tmp_path / "a", glb_bytes(*gltf_parts(CLOUD | coded))))
    for name, kind in kinds.items():
        np.testing.assert_allclose(getattr(cloud, name), CLOUD[name], atol=1 / np.iinfo(kind).max)


def test_sparse_accessors_and_primitives_of_different_degrees(tmp_path):
    document, buffer = gltf_parts(CLOUD)
    extra = np.array([7], "u4").tobytes() + np.array([1, 2, 3], "f4").tobytes()
    document["bufferViews"].append({"buffer": 0, "byteOffset": len(buffer), "byteLength": len(extra)})
    where = {"bufferView": len(document["bufferViews"]) - 1}
    sparse = {"count": 1, "indices": where | {"componentType": 5125}, "values": where | {"byteOffset": 4}}
    document["accessors"][0]["sparse"] = sparse
    (primitive,) = primitives = document["meshes"][0]["primitives"]
    primitives += [
        {"attributes": {"POSITION": 0}},
        primitive | {"attributes": dict(list(primitive["attributes"].items())[:5])},
    ]
    cloud = load_splats(write(tmp_path / "a", gltf_bytes(document, buffer + extra)))
    assert len(cloud.means) == 100 and cloud.means[7].tolist() == cloud.means[57].tolist() == [1, 2, 3]
    np.testing.assert_allclose(cloud.sh[:50], CLOUD["sh"], atol=1e-6)
    assert cloud.sh[50:, 0].all() and not cloud.sh[50:, 1:].any()


def test_buffers_stay_in_the_folder(tmp_path):
    document, buffer = gltf_parts(CLOUD)
    folder = write(tmp_path / "scan", {"my data.bin": buffer})
    outside = write(tmp_path / "a.bin", buffer)
    (folder / "link.bin").symlink_to(outside)
    cloud = load_splats(write(folder / "a.gltf", gltf_bytes(document, buffer, "my%20data.bin")))
    np.testing.assert_allclose(cloud.means, CLOUD["means"], atol=1e-6)
    for uri in ("../a.bin", "%2e%2e/a.bin", "..\\a.bin", str(outside), outside.as_uri(), "link.bin"):
        with pytest.raises(SceneError, match="outside its folder"):
            load_splats(write(folder / "a.gltf", gltf_bytes(document, buffer, uri)))


def test_linear_colors_become_srgb(tmp_path):
    document, buffer = gltf_parts(CLOUD | {"sh": np.full((50, 1, 3), (0.21404 - 0.5) / 0.28209479)})
    document["meshes"][0]["primitives"][0]["extensions"]["KHR_gaussian_splatting"]["colorSpace"] = (
        "lin_rec709_display"
    )
    with pytest.warns(TickcamWarning, match="linear colours"):
        np.testing.assert_allclose(
            load_splats(write(tmp_path / "a", glb_bytes(document, buffer))).sh, 0, atol=1e-4
        )


def test_spz_inside_a_glb(tmp_path):
    spz = files.spz_bytes(2, flags=1)
    packed = load_splats(write(tmp_path / "a", glb_bytes(*files.packed_gltf_parts(spz))))
    np.testing.assert_equal(vars(packed), vars(load_splats(write(tmp_path / "b", spz))))


def test_a_real_spz_inside_a_glb():
    """Its accessor's bounds put the Gaussian at (1, 2, 3), and its node turns z to y."""
    np.testing.assert_allclose(
        load_splats(data_path("formats/cesium_spz_basic.glb")).means, [[1, 3, -2]], atol=1e-3
    )
