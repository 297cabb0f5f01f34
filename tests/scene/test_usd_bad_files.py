"""A stage that is damaged, incomplete or past a limit is refused, with its name and the cause."""

import os
import sys

import numpy as np
import pytest

from tests.support import usd_stages as stages
from tests.support.splat_scenes import random_cloud
from tests.support.usd_stages import SQUARE, array, field, prim, write_stage
from tickcam import TickcamError, load_splats
from tickcam.scene.formats import usd
from tickcam.scene.formats.usd import client
from tickcam.sim.model.mesh_files import read_mesh_file

Sdf = pytest.importorskip("pxr.Sdf")

BOTH = field("splat", random_cloud(0, 50, 1)) + prim("Mesh", "mesh", SQUARE)
NUREC = prim(
    "Volume", "a", "custom bool omni:nurec:isNuRecVolume = 1", prim("OmniNuRecFieldAsset", "density")
)


@pytest.fixture(autouse=True)
def in_process(monkeypatch, tmp_path):
    stages.read_in_this_process(monkeypatch, tmp_path)


def read_visual(path):
    return read_mesh_file(path, np.eye(4))


either_reader = pytest.mark.parametrize("read", [load_splats, read_visual])


def reference_bomb(metadata):
    """Twelve levels of ten references each."""
    text = f'class "level0" {{\n{BOTH} }}\n'
    for level in range(1, 13):
        arc = metadata.format(f"</level{level - 1}>")
        text += prim("Xform", f"level{level}", *(prim("", f"a{n}", metadata=arc) for n in range(10)))
    return text


def instancer(name, target, count, *lines):
    positions = f"point3f[] positions = {array(np.zeros((count, 3)))}"
    indices = f"int[] protoIndices = {[0] * count}"
    return prim("PointInstancer", name, f"rel prototypes = <{target}>", indices, positions, *lines)


def instancer_bomb():
    levels = "".join(instancer(f"level{n}", f"/level{n - 1}", 100) for n in range(1, 7))
    return prim("Xform", "level0", BOTH) + levels


@either_reader
@pytest.mark.parametrize(
    ("body", "metadata", "cause"),
    [
        ("", stages.METRIC, "no visible"),
        (NUREC, stages.METRIC, "NuRec"),
        (BOTH + prim("", "a", metadata="references = @gone.usda@"), "", "gone.usda.*Put that file"),
        (BOTH + prim("", "a", metadata="payload = @https://example.invalid/a.usd@"), "", "a.usd.*Put that"),
        (BOTH, "subLayers = [@gone.usda@]", "gone.usda.*Put that file"),
        (BOTH, "subLayers = [@a.usda@]", "cycle"),
        (BOTH + prim("", "a", metadata="references = </nothing>"), "", "/nothing"),
        (BOTH + prim("", "a", prim("", "b", metadata="references = </a>")), "", "Cycle"),
        (reference_bomb("references = {}"), "", "over 1,000,000 prims"),
        (reference_bomb("references = {}\ninstanceable = true"), "", "over 1,000,000 prims"),
        (reference_bomb("inherits = {}"), "", "over 1,000,000 prims"),
        (instancer_bomb(), "", "over 100,000 meshes"),
        (instancer("a", "/a", 2), "", "instances itself"),
        (instancer("a", "/gone", 2), "", "prototype /gone"),
        (BOTH + instancer("a", "/mesh", 2, "float3[] scales = [(1, 1, 1)]"), "", "point instancer /a"),
        ('def "a" {\n' * 300 + "}\n" * 300, "", "200 deep"),
        (prim("Xform", "a", stages.translate(np.nan, 0, 0), BOTH), "", "transform of /a has a NaN"),
        (BOTH, "metersPerUnit = 0", "metersPerUnit is 0"),
        (BOTH, 'upAxis = "X"', 'upAxis is "X"'),
        ("def Mesh {", "", r"cut off or damaged \(.*a.usda:5"),
    ],
    ids=lambda value: value[-30:],
)
def test_a_bad_stage_is_refused(tmp_path, read, body, metadata, cause):
    with pytest.raises(TickcamError, match=f"a.usda: .*{cause}"):
        read(write_stage(tmp_path / "a.usda", body, metadata))


@either_reader
@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "empty"),
        (b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        (b"\xef\xbb\xbf#usda 1.0\n", "byte order mark"),
        (b"\n#usda 1.0\n", "first line"),
        (b"solid part\n", "not USD"),
    ],
)
def test_another_file_with_a_stages_name_is_refused(tmp_path, read, content, cause):
    (tmp_path / "a.usd").write_bytes(content)
    with pytest.raises(TickcamError, match=f"a.usd: .*{cause}"):
        read(tmp_path / "a.usd")


@either_reader
@pytest.mark.parametrize("suffix", [".usda", ".usdc", ".usdz"])
@pytest.mark.parametrize("share", [0.02, 0.5, 0.9])
def test_a_cut_off_stage_is_refused_as_the_root_and_as_a_reference(tmp_path, read, suffix, share):
    whole = write_stage(tmp_path / "whole.usda", BOTH)
    path = tmp_path / f"a{suffix}"
    if suffix == ".usdz":
        usd.write_usdz(whole, path)
    else:
        Sdf.Layer.FindOrOpen(str(whole)).Export(str(path))
    os.truncate(path, int(share * path.stat().st_size))
    with pytest.raises(TickcamError, match=f"a{suffix}: it is cut off or damaged"):
        read(path)
    root = write_stage(tmp_path / "root.usda", prim("", "a", metadata=f"references = @a{suffix}@</mesh>"))
    with pytest.raises(TickcamError, match=f"root.usda: .*a{suffix}"):
        read(root)


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("[0, 1, 2, 3]", "[0, 1, 2, 4]", "names a point that is not there"),
        ("[4]", "[5]", "do not add up"),
        ("(1, 1, 0)", "(1, nan, 0)", "NaN"),
        ("int[] faceVertexCounts = [4]", 'string faceVertexCounts = "4"', "faceVertexCounts is no array"),
    ],
)
def test_a_bad_mesh_is_named(tmp_path, old, new, cause):
    with pytest.raises(TickcamError, match=f"a.usda: .*/part.*{cause}"):
        read_visual(write_stage(tmp_path / "a.usda", prim("Mesh", "part", SQUARE.replace(old, new))))


def test_a_missing_or_damaged_texture_is_refused(tmp_path):
    shader = [
        'token info:implementationSource = "sourceAsset"',
        'token info:mdl:sourceAsset:subIdentifier = "OmniPBR"',
        "asset inputs:diffuse_texture = @./wood.png@",
        "token outputs:out",
    ]
    material = prim(
        "Material",
        "m",
        "token outputs:mdl:surface.connect = </m/s.outputs:out>",
        prim("Shader", "s", *shader),
    )
    mesh = prim(
        "Mesh", "a", SQUARE, "rel material:binding = </m>", metadata='apiSchemas = ["MaterialBindingAPI"]'
    )
    path = write_stage(tmp_path / "a.usda", mesh + material)
    with pytest.raises(TickcamError, match=r"a.usda: it needs './wood.png', which is missing"):
        read_visual(path)
    for content in (b"", b"\x89PNG\r\n\x1a\n"):
        (tmp_path / "wood.png").write_bytes(content)
        with pytest.raises(TickcamError, match=r"a.usda: its texture './wood.png' is damaged"):
            read_visual(path)


def test_each_reader_says_where_the_other_kind_of_stage_goes(tmp_path):
    with pytest.raises(TickcamError, match=r"no Gaussians.*visuals="):
        load_splats(write_stage(tmp_path / "mesh.usda", prim("Cube", "a")))
    with pytest.raises(TickcamError, match=r"no visible mesh.*as a Splat"):
        read_visual(write_stage(tmp_path / "splat.usda", field("a", random_cloud(0, 2))))


def test_instances_that_would_copy_too_much_are_refused(tmp_path):
    scales = f"float3[] scales = {array(np.linspace(1, 2, 6000).repeat(3).reshape(-1, 3))}"
    body = instancer("a", "/a/ball", 6000, scales, prim("Sphere", "ball"))
    with pytest.raises(TickcamError, match=r"at 6,000 scales would copy .* triangles"):
        read_visual(write_stage(tmp_path / "balls.usda", body))
    body = instancer("a", "/a/cloud", 9000, field("cloud", random_cloud(0, 2000)))
    with pytest.raises(TickcamError, match="18,000,000 Gaussians in"):
        load_splats(write_stage(tmp_path / "clouds.usda", body))


@either_reader
def test_without_usd_core_the_extra_is_named(tmp_path, monkeypatch, read):
    monkeypatch.setitem(sys.modules, "pxr", None)
    with pytest.raises(TickcamError, match=r'a.usda: .*usd-core.*pip install ".\[usd\]"'):
        read(write_stage(tmp_path / "a.usda", BOTH))


@pytest.mark.parametrize(
    ("source", "cause"),
    [("import os; os.abort()", "crashed on it"), ("import time; time.sleep(60)", "not read within 1 s")],
)
def test_a_reader_that_crashes_or_hangs_is_survived(tmp_path, monkeypatch, source, cause):
    monkeypatch.undo()
    (tmp_path / "pxr.py").write_text(source)
    monkeypatch.syspath_prepend(tmp_path)
    if "sleep" in source:
        monkeypatch.setattr(client, "READ_TIMEOUT_S", 1)
    with pytest.raises(TickcamError, match=f"a.usda: .*{cause}"):
        load_splats(write_stage(tmp_path / "a.usda", BOTH))
