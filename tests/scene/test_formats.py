"""Valid files decode to what another reader, another encoding or a closed form says."""

import gzip
import struct
import tracemalloc

import numpy as np
import pytest
from scipy.spatial import KDTree
from scipy.spatial.transform import Rotation
from scipy.special import expit

from tests.support import splat_files as files
from tests.support.other_reader import gsply
from tests.support.splat_files import ply_bytes, splat_columns, write
from tests.support.worlds import data_path
from tickcam import load_splats

FIELDS = ("means", "quats_wxyz", "scales", "opacities", "sh")


def stack(columns, *names):
    return np.column_stack([columns[name] for name in names])


def assert_same(cloud, other):
    for field in FIELDS:
        np.testing.assert_array_equal(getattr(cloud, field), getattr(other, field))


def assert_agrees_with_gsply(cloud, theirs):
    quats = theirs.quats / np.linalg.norm(theirs.quats, axis=1, keepdims=True)
    np.testing.assert_allclose(cloud.means, theirs.means, rtol=1e-5, atol=1e-5)
    np.testing.assert_allclose(np.abs((cloud.quats_wxyz * quats).sum(axis=1)), 1, atol=1e-5)
    np.testing.assert_allclose(cloud.scales, np.exp(theirs.scales), rtol=1e-5)
    # gsply stores logits, so it moves opacities of 0 and 1 inwards.
    np.testing.assert_allclose(cloud.opacities, expit(theirs.opacities), atol=1e-4)
    np.testing.assert_allclose(cloud.sh[:, 0], theirs.sh0, atol=1e-5)
    if cloud.sh.shape[1] > 1 or (theirs.shN is not None and theirs.shN.size):
        np.testing.assert_allclose(cloud.sh[:, 1:], theirs.shN, atol=1e-5)


@pytest.mark.parametrize(
    ("name", "reader", "up", "antialiased"),
    [
        ("scenes/lab/background_085.ply", "plyread", None, False),
        ("formats/yashica_brush.ply", "plyread", "-y", False),
        ("formats/inria_train_3points.ply", "plyread", None, False),
        ("formats/yashica.compressed.ply", "plyread", None, False),
        ("formats/supersplat_guitar.compressed.ply", "plyread", None, False),
        ("link_splats/go2/FL_calf.ply", "plyread", None, False),
        ("scenes/kitchen/scene.spz", "read_spz", "+y", True),
        ("formats/yashica_v3.spz", "read_spz", "+y", False),
        ("formats/yashica_v4.spz", "read_spz", "+y", False),
        ("formats/yashica_scaniverse.spz", "read_spz", "+y", True),
        ("formats/splat_transform_minimal-v4.spz", "read_spz", "+y", False),
        ("formats/yashica_brush.sog", "sogread", None, False),
        ("objects/playbot", "sogread", None, False),
    ],
)
def test_real_files_agree_with_gsply(name, reader, up, antialiased):
    cloud = load_splats(data_path(name))
    assert_agrees_with_gsply(cloud, getattr(gsply, reader)(data_path(name)))
    assert (cloud.up, cloud.antialiased) == (up, antialiased)


@pytest.mark.parametrize(
    "name", ["yashica.compressed.ply", "yashica_brush.sog", "yashica_v3.spz", "yashica_v4.spz"]
)
def test_encodings_of_one_capture_agree(name):
    source, cloud = (load_splats(data_path(f"formats/{each}")) for each in ("yashica_brush.ply", name))
    flip = np.array([1, -1, -1] if name.endswith("spz") else [1, 1, 1])
    distances, twins = KDTree(source.means).query(cloud.means * flip)
    assert np.median(distances) < 5e-4
    cosines = np.abs((cloud.quats_wxyz * [1, *flip] * source.quats_wxyz[twins]).sum(axis=1))
    assert np.median(cosines) > np.cos(np.radians(1) / 2)
    assert np.median(np.abs(np.log(cloud.scales / source.scales[twins]))) < 1 / 32
    assert np.median(np.abs(cloud.opacities - source.opacities[twins])) < 1 / 255
    _, b, c = flip
    signs = np.array([1, b, c, 1, b, b * c, 1, c, 1, b, b * c, b, c, 1, c, 1])[:, None]
    for k, (ours, original) in enumerate(
        zip((cloud.sh * signs).swapaxes(0, 1), source.sh[twins].swapaxes(0, 1), strict=True)
    ):
        assert np.corrcoef(ours.ravel(), original.ravel())[0, 1] > 0.9, f"coefficient {k}"


@pytest.mark.parametrize("rest", [0, 3, 8, 15, 24])
def test_ply_follows_its_formulas(tmp_path, rest):
    columns = splat_columns(rest=rest)
    cloud = load_splats(write(tmp_path / "a.ply", ply_bytes({"vertex": columns})))
    quats = stack(columns, "rot_0", "rot_1", "rot_2", "rot_3")
    np.testing.assert_array_equal(cloud.means, stack(columns, *"xyz"))
    np.testing.assert_allclose(cloud.quats_wxyz, quats / np.linalg.norm(quats, axis=1)[:, None], atol=1e-6)
    np.testing.assert_allclose(np.log(cloud.scales[:, 1]), columns["scale_1"], atol=1e-6)
    np.testing.assert_allclose(cloud.opacities, expit(columns["opacity"]), atol=1e-6)
    assert cloud.sh.shape == (40, 1 + min(rest, 15), 3)
    np.testing.assert_array_equal(cloud.sh[:, 0, 2], columns["f_dc_2"])
    if rest:
        np.testing.assert_array_equal(cloud.sh[:, 2, 1], columns[f"f_rest_{rest + 1}"])


@pytest.mark.parametrize("encoding", ["binary_little_endian", "binary_big_endian", "ascii"])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
@pytest.mark.parametrize("with_list", [False, True])
def test_ply_layout_makes_no_difference(tmp_path, encoding, newline, with_list):
    columns = splat_columns(rest=15)
    columns["z"] = np.round(100 * columns["z"])
    varied = columns | {"x": columns["x"].astype("f8"), "z": columns["z"].astype("i2")}
    varied |= {"red": np.ones(40, "u1")} | ({"views": np.ones((40, 2), "u4")} if with_list else {})
    vertex = {name: varied[name] for name in np.random.default_rng(0).permutation(list(varied))}
    faces = {"vertex_indices": np.ones((5, 3), "u4")}
    elements = {"camera": {"fx": np.ones(1, "f8")}, "face": faces, "vertex": vertex, "edge": faces}
    cloud = load_splats(write(tmp_path / "a.ply", ply_bytes(elements, encoding, newline=newline)))
    assert_same(cloud, load_splats(write(tmp_path / "b.ply", ply_bytes({"vertex": columns}))))


@pytest.mark.parametrize("marked_by_comment", [False, True])
def test_2dgs_becomes_thin_discs(tmp_path, marked_by_comment):
    columns = {k: v for k, v in splat_columns().items() if marked_by_comment or k != "scale_2"}
    content = ply_bytes({"vertex": columns}, comments=["SplatRenderMode: 2dgs"] * marked_by_comment)
    scales = load_splats(write(tmp_path / "a.ply", content)).scales
    np.testing.assert_allclose(scales[:, :2], np.exp(stack(columns, "scale_0", "scale_1")), rtol=1e-6)
    assert np.all((scales[:, 2] > 0) & (scales[:, 2] < 0.01 * scales[:, :2].min(axis=1)))


@pytest.mark.parametrize(
    ("comment", "up", "antialiased"),
    [
        ("Vertical axis: y", "-y", False),
        ("Vertical Axis: z", "+z", False),
        ("Vertical axis: x", None, False),
        ("Vertical axis: 0.02 0.99 -0.05", "+y", False),
        ("Vertical axis: 0.7 -0.7 0", None, False),
        ("SplatRenderMode: mip", None, True),
        ("antialiased 1", None, True),
        ("antialiased 0", None, False),
        ("Größe, end_header", None, False),
    ],
)
def test_ply_comments(tmp_path, comment, up, antialiased):
    cloud = load_splats(write(tmp_path / "a.ply", ply_bytes({"vertex": splat_columns()}, comments=[comment])))
    assert (cloud.up, cloud.antialiased) == (up, antialiased)


def test_compressed_ply_with_no_color_range_spans_0_to_1(tmp_path):
    elements = files.compressed_elements(color_range=False)
    cloud = load_splats(write(tmp_path / "a.ply", ply_bytes(elements)))
    reds = (elements["vertex"]["packed_color"] >> 24) / 255
    np.testing.assert_allclose(0.5 + 0.28209479 * cloud.sh[:, 0, 0], reds, atol=1e-6)
    assert_same(cloud, load_splats(write(tmp_path / "b.ply", ply_bytes(elements, "ascii"))))


@pytest.mark.parametrize("version", [2, 3, 4])
def test_spz_agrees_with_gsply(tmp_path, version):
    path = write(tmp_path / "a.spz", files.spz_bytes(version, count=10_000))
    assert_agrees_with_gsply(load_splats(path), gsply.read_spz(path))


@pytest.mark.parametrize("version", [3, 4])
def test_spz_flags_and_extensions(tmp_path, version):
    def load(axes):
        extensions = struct.pack("<II3sIII", 7, 3, b"new", 0xADBE0003, 4, axes)
        content = files.spz_bytes(version, degree=4, flags=1, extensions=extensions)
        return load_splats(write(tmp_path / "a.spz", content))

    assert [load(axes).up for axes in (0, 4, 6, 12)] == ["+y", "+y", "-y", "+z"]
    assert load(4).antialiased and load(4).sh.shape == (40, 16, 3)

    def covariances(cloud):
        axes = Rotation.from_quat(np.roll(cloud.quats_wxyz, -1, axis=1)).as_matrix()
        scaled = axes * (cloud.scales / cloud.scales.max(axis=1, keepdims=True))[:, None]
        return scaled @ scaled.transpose(0, 2, 1)

    stored = load(4)
    for axes, M in (
        (8, np.diag([1, 1, -1])),
        (14, np.array([[1, 0, 0], [0, 0, -1], [0, 1, 0]])),
    ):  # RUF, RBD.
        cloud = load(axes)
        assert cloud.up == "+y"
        np.testing.assert_allclose(cloud.means, stored.means @ M.T)
        np.testing.assert_allclose(covariances(cloud), M @ covariances(stored) @ M.T, atol=1e-5)
    odd_in_z = np.isin(np.arange(16), [2, 5, 7, 10, 12, 14])
    np.testing.assert_allclose(load(8).sh, stored.sh * np.where(odd_in_z, -1, 1)[:, None], atol=1e-5)


@pytest.mark.parametrize("version", [1, 2])
def test_sog_agrees_with_gsply_in_every_container(tmp_path, version):
    sog = files.sog_files(version)
    cloud = load_splats(write(tmp_path / "folder", sog))
    assert_agrees_with_gsply(cloud, gsply.sogread(tmp_path / "folder"))
    assert_same(cloud, load_splats(tmp_path / "folder/meta.json"))
    assert_same(cloud, load_splats(write(tmp_path / "a.sog", files.zip_bytes(sog))))
    nested = {f"scan/{name}": content for name, content in sog.items()}
    assert_same(cloud, load_splats(write(tmp_path / "a.zip", files.zip_bytes(nested))))


def test_sog_model(tmp_path):
    assert load_splats(write(tmp_path / "a", files.sog_files(2, model="antialiased"))).antialiased
    scales = load_splats(write(tmp_path / "b", files.sog_files(2, model="2dgs"))).scales
    assert np.all(scales[:, 2] < 0.01 * scales[:, 0])


def test_the_suffix_is_ignored(tmp_path):
    assert load_splats(write(tmp_path / "a.ply", files.spz_bytes(3))).up == "+y"
    assert len(load_splats(write(tmp_path / "a.splat", ply_bytes({"vertex": splat_columns()}))).means) == 40


@pytest.mark.parametrize("kind", ["ply", "compressed", "spz3", "spz4"])
def test_peak_memory_stays_under_twice_the_result(tmp_path, kind):
    count = 200_000
    content = {
        "ply": lambda: ply_bytes({"vertex": splat_columns(count)}),
        "compressed": lambda: ply_bytes(files.compressed_elements(count)),
        "spz3": lambda: files.spz_bytes(3, count),
        "spz4": lambda: files.spz_bytes(4, count),
    }[kind]()
    path = write(tmp_path / "a", content)
    tracemalloc.start()
    cloud = load_splats(path)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2 * sum(getattr(cloud, field).nbytes for field in FIELDS)


@pytest.mark.parametrize("version", [2, 3])
def test_an_spz_without_gzip_is_the_same_splat(tmp_path, version):
    packed = load_splats(write(tmp_path / "packed.spz", files.spz_bytes(version)))
    bare = load_splats(write(tmp_path / "bare.spz", gzip.decompress(files.spz_bytes(version))))
    np.testing.assert_equal(vars(bare), vars(packed))
    header = struct.pack("<4sIIBBBB", b"NGSP", version, 1, 0, 12, 0, 0)
    one = header + (1 << 12).to_bytes(3, "little") * 3 + bytes([200] + [128] * (7 + version))
    assert load_splats(write(tmp_path / "one.spz", one)).means.tolist() == [[1, 1, 1]]
