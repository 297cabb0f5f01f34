"""USD stages as a package's visuals."""

import shutil

import mujoco
import numpy as np
import pytest
import trimesh

import tickcam
from tests.support import packages, sims
from tests.support import usd_stages as stages
from tests.support.packages import BLUE, GREEN, RED, YELLOW
from tests.support.splat_scenes import sheet
from tests.support.usd_stages import SQUARE, array, prim, translate, write_stage
from tests.support.worlds import data_path
from tickcam import ScenePackage, TickcamWarning
from tickcam.scene.formats import usd
from tickcam.sim.model.mesh_files import load_meshes, read_mesh_file

Usd = pytest.importorskip("pxr.Usd")
UsdGeom = pytest.importorskip("pxr.UsdGeom")

# Lit by ambient light alone, a surface shows its own colour.
WORLD = '<mujoco><visual><headlight ambient="1 1 1" diffuse="0 0 0" specular="0 0 0"/></visual></mujoco>'
BINDS = 'apiSchemas = ["MaterialBindingAPI"]'


@pytest.fixture(autouse=True)
def in_process(monkeypatch, tmp_path):
    stages.read_in_this_process(monkeypatch, tmp_path)


def attach(package, pos=(0, 0, 4), **aim):
    """By default the camera looks down, with x to the right, and a square of side 2 spans 20 pixels."""
    model = mujoco.MjModel.from_xml_string(WORLD)
    aim = aim or {"quat_wxyz": (0.5, -0.5, 0.5, 0.5)}
    camera = tickcam.Camera(pos=pos, intrinsics=sims.pinhole(41, 41, 40), **aim)
    return tickcam.attach(model, mujoco.MjData(model), sims.rig(eye=camera), scene=package, workers=0)


def look(path, **view):
    with attach(ScenePackage.write(path.parent, visuals=[path.name]), **view) as sensors:
        return sensors.reset()["eye"]


def quarters(frame):
    return [frame.rgb[row, column] for row in (15, 25) for column in (15, 25)]


def joined(path):
    return trimesh.util.concatenate(
        [mesh.copy().apply_transform(T) for T, mesh in load_meshes(path, bare=True)]
    )


def centers(path):
    return sorted(tuple(np.round(T[:3, :3] @ mesh.centroid + T[:3, 3], 5)) for T, mesh in load_meshes(path))


def shader(name, kind, *lines):
    return prim("Shader", name, f'uniform token info:id = "{kind}"', *lines)


def material(name, *inputs, nodes=()):
    surface = shader("surface", "UsdPreviewSurface", "token outputs:surface", *inputs)
    output = f"token outputs:surface.connect = </{name}/surface.outputs:surface>"
    return prim("Material", name, output, surface, *nodes)


def textured_square(folder, *uv_transform):
    packages.poster().visual.material.baseColorTexture.save(folder / "poster.png")
    nodes = [
        'string inputs:set = "map"',
        shader(
            "uv",
            "UsdPrimvarReader_float2",
            "string inputs:varname.connect = </m.inputs:set>",
            "float2 outputs:result",
        ),
        shader(
            "move",
            "UsdTransform2d",
            "float2 inputs:in.connect = </m/uv.outputs:result>",
            "float2 outputs:result",
            *uv_transform,
        ),
        shader(
            "image",
            "UsdUVTexture",
            "asset inputs:file = @./poster.png@",
            "float2 inputs:st.connect = </m/move.outputs:result>",
            "float3 outputs:rgb",
        ),
    ]
    uvs = [
        'texCoord2f[] primvars:map = [(1, 1), (0, 1), (0, 0), (1, 0)] (interpolation = "faceVarying")',
        "int[] primvars:map:indices = [2, 3, 0, 1]",
    ]
    square = prim(
        "Mesh",
        "a",
        SQUARE.replace("(1, 1), (0, 1)]", "(0, 0), (0, 0)]"),
        *uvs,
        "rel material:binding = </m>",
        metadata=BINDS,
    )
    surface = material("m", "color3f inputs:diffuseColor.connect = </m/image.outputs:rgb>", nodes=nodes)
    return write_stage(folder / "a.usda", square + surface)


def test_every_layer_of_the_teapot_loads_within_its_stated_extent():
    paths = sorted(data_path("meshes/usd_teapot").rglob("*.usd"))
    assert len(paths) == 6
    for path in paths:
        stage = Usd.Stage.Open(str(path))
        geometry = next(each for each in stage.Traverse() if each.IsA(UsdGeom.Mesh))
        (x0, y0, z0), (x1, y1, z1) = geometry.GetAttribute("extent").Get()
        np.testing.assert_allclose(joined(path).bounds, [(x0, -z1, y0), (x1, -z0, y1)], atol=1e-6)
        assert len(read_mesh_file(path, np.eye(4)).parts) == 1


def test_the_teapots_variants_have_their_own_shape_and_colors(tmp_path):
    shutil.copytree(data_path("meshes/usd_teapot"), tmp_path / "teapot", copy_function=shutil.copyfile)
    frames = {}
    for variant in ("Utah", "Fancy"):
        choice = f'references = @teapot/Teapot.usd@\nvariants = {{ string modelVariant = "{variant}" }}'
        path = write_stage(tmp_path / f"{variant}.usda", prim("", "a", metadata=choice), "metersPerUnit = 1")
        frames[variant] = look(path, pos=(0.6, 0, 0.12), look_at=(0, 0, 0.12))
    # Its displayColor is (0.325, 0.825, 0) in linear light, and its body has a radius of 0.153 m.
    np.testing.assert_allclose(frames["Utah"].rgb[22, 20], (154, 234, 0), atol=1)
    assert frames["Utah"].depth.min() == pytest.approx(0.6 - 0.1526, abs=2e-3)
    porcelain = frames["Fancy"].rgb[np.isfinite(frames["Fancy"].depth)]
    assert np.median(porcelain, axis=0).min() > 120 and len(np.unique(porcelain, axis=0)) > 100


@pytest.mark.parametrize(
    ("metadata", "alignment", "top_m"),
    [
        ('metersPerUnit = 0.01\nupAxis = "Y"', {}, 1.5),
        ('metersPerUnit = 0.01\nupAxis = "Y"', {"scale": 0.01, "y_up": True}, 1.5),
        ('metersPerUnit = 0.01\nupAxis = "Y"', {"scale": 2, "y_up": False, "translation": (0, 0, -1)}, 2.0),
        ('metersPerUnit = 0.02\nupAxis = "Z"', {"y_up": True}, 1.4),
    ],
)
def test_units_and_the_up_axis_are_applied_once(tmp_path, metadata, alignment, top_m):
    write_stage(tmp_path / "a.usda", prim("Cube", "a", "double size = 140", translate(0, 80, 0)), metadata)
    # With z up the cube lies off to the side, from y = 0.2 m on.
    with attach(ScenePackage.write(tmp_path, visuals=["a.usda"], alignment=alignment)) as sensors:
        assert 4 - sensors.reset()["eye"].depth.min() == pytest.approx(top_m, abs=1e-4)


def test_a_stage_with_no_unit_is_in_centimetres_and_says_so(tmp_path):
    with pytest.warns(TickcamWarning, match="a.usda: it states no metersPerUnit"):
        assert joined(write_stage(tmp_path / "a.usda", prim("Cube", "a"), "")).extents == pytest.approx(0.02)


def test_composition_visibility_and_purpose_decide_what_is_drawn(tmp_path):
    write_stage(tmp_path / "part.usda", prim("Xform", "part", prim("Cube", "a")), 'defaultPrim = "part"')
    write_stage(tmp_path / "under.usda", prim("Cube", "sublayer", translate(1, 0, 0)) + prim("Cube", "off"))
    choices = f'"no" {{\n{prim("Cube", "a")} }}\n"yes" {{\n{prim("Cube", "b", translate(5, 0, 0))} }}'
    variants = f'variantSet "v" = {{ {choices} }}'
    moving = translate(8, 0, 0).replace(" = (8, 0, 0)", ".timeSamples = { 3: (8, 0, 0), 9: (99, 0, 0) }")
    reset = translate(7, 0, 0).replace("= [", '= ["!resetXformStack!", ')
    body = [
        prim("", "reference", translate(2, 0, 0), metadata="references = @part.usda@"),
        prim("", "payload", translate(3, 0, 0), metadata="payload = @part.usda@"),
        prim("", "instance", translate(4, 0, 0), metadata="references = @part.usda@\ninstanceable = true"),
        prim("Xform", "choice", variants, metadata='variants = { string v = "yes" }\nvariantSets = "v"'),
        prim("Cube", "render", translate(6, 0, 0), 'uniform token purpose = "render"'),
        prim("Xform", "parent", translate(50, 0, 0), prim("Cube", "a", reset)),
        prim("Cube", "moving", moving),
        prim("Scope", "proxy", 'uniform token purpose = "proxy"', prim("Cube", "a")),
        prim(
            "Xform",
            "hidden",
            'token visibility = "invisible"',
            prim("Cube", "a", 'token visibility = "inherited"'),
        ),
        'over "off" (active = false) {}\n',
        f'class "template" {{\n{prim("Cube", "a")} }}\n',
        f'over "undefined" {{\n{prim("Cube", "a")} }}\n',
    ]
    path = write_stage(tmp_path / "a.usda", "".join(body), stages.METRIC + "\nsubLayers = [@under.usda@]")
    assert centers(path) == [(x, 0, 0) for x in range(1, 9)]


def test_instances_share_a_mesh_unless_they_inherit_another_color(tmp_path):
    write_stage(tmp_path / "part.usda", prim("Xform", "part", prim("Cube", "a")), 'defaultPrim = "part"')
    instance = "references = @part.usda@\ninstanceable = true"
    colors = ["", "", "color3f[] primvars:displayColor = [(0, 0, 1)]"]
    body = "".join(prim("", f"copy{n}", color, metadata=instance) for n, color in enumerate(colors))
    first, second, blue = (mesh for _, mesh in load_meshes(write_stage(tmp_path / "a.usda", body)))
    assert first is second and blue.visual.material.baseColorFactor.tolist() == [0, 0, 255, 255]


def test_point_instancers_place_their_prototypes_where_usd_bounds_them(tmp_path):
    inner = [
        "rel prototypes = </parts/row/a>",
        "int[] protoIndices = [0, 0]",
        "point3f[] positions = [(0, 0, 0), (0, 3, 0)]",
    ]
    parts = prim("Cube", "cube", translate(0, 0, 1)) + prim(
        "PointInstancer", "row", *inner, prim("Cube", "a", "double size = 1")
    )
    outer = [
        "rel prototypes = [</parts/cube>, </parts/row>]",
        "int[] protoIndices = [0, 1, 0]",
        "point3f[] positions = [(10, 0, 0), (20, 0, 0), (90, 0, 0)]",
        "quatf[] orientationsf = [(1, 0, 0, 0), (0.70710678, 0, 0, 0.70710678), (1, 0, 0, 0)]",
        "float3[] scales = [(1, 2, 3), (2, 2, 2), (1, 1, 1)]",
        "int64[] invisibleIds = [2]",
    ]
    body = prim("PointInstancer", "a", translate(0, 5, 0), *outer)
    path = write_stage(tmp_path / "a.usda", f'{body}over "parts" {{\n{parts} }}')
    assert centers(path) == [(10, 5, 3), (14, 5, 0), (20, 5, 0)]
    assert joined(path).volume == pytest.approx(48 + 8 + 8)


@pytest.mark.parametrize("axis", "XYZ")
@pytest.mark.parametrize(
    ("kind", "sizes", "volume"),
    [
        ("Cube", {"size": 3}, 27),
        ("Sphere", {"radius": 2}, 32 / 3 * np.pi),
        ("Cylinder", {"radius": 2, "height": 3}, 12 * np.pi),
        ("Cylinder_1", {"radiusBottom": 2, "radiusTop": 1, "height": 3}, 7 * np.pi),
        ("Cone", {"radius": 2, "height": 3}, 4 * np.pi),
        ("Capsule", {"radius": 1, "height": 3}, 13 / 3 * np.pi),
        ("Capsule_1", {"radiusBottom": 1, "radiusTop": 1, "height": 3}, 13 / 3 * np.pi),
        ("Plane", {"width": 2, "length": 5}, 0),
    ],
)
def test_basic_shapes_have_usds_extent_and_their_volume(tmp_path, kind, sizes, volume, axis):
    lines = [f"double {name} = {value}" for name, value in sizes.items()]
    path = write_stage(tmp_path / "a.usda", prim(kind, "a", f'uniform token axis = "{axis}"', *lines))
    stage = Usd.Stage.Open(str(path))
    extent = UsdGeom.Boundable.ComputeExtentFromPlugins(UsdGeom.Boundable(stage.GetPrimAtPath("/a")), 0)
    mesh = joined(path)
    np.testing.assert_allclose(mesh.bounds, np.array(extent), atol=1e-6)
    if kind == "Plane":
        np.testing.assert_allclose(mesh.face_normals, [np.eye(3)["XYZ".index(axis)]] * 2)
        return
    assert mesh.volume == pytest.approx(volume, rel=0.005)
    assert kind != "Cone" or mesh.center_mass["XYZ".index(axis)] == pytest.approx(-0.75)


@pytest.mark.parametrize("orientation", ["rightHanded", "leftHanded"])
def test_concave_polygons_are_covered_once_and_holes_are_left_open(tmp_path, orientation):
    rng = np.random.default_rng(0)
    outlines = [[(0, 0), (2, 1), (4, 0), (2, 4)], [(0, 0), (1, 0), (2, 0), (2, 1), (1, 1), (1, 2), (0, 2)]]
    # A frame, whose outline is joined to its hole's by a slit.
    outlines.append([(0, 0), (3, 0), (3, 3), (0, 3), (0, 0), (1, 1), (1, 2), (2, 2), (2, 1), (1, 1)])
    angles = np.linspace(0, 2 * np.pi, 30, endpoint=False)
    outlines.append(rng.uniform(0.2, 2, (30, 1)) * np.column_stack([np.cos(angles), np.sin(angles)]))
    outlines = [np.roll(each, shift, axis=0) for each in outlines for shift in range(4)]
    areas = [(x @ np.roll(y, -1) - y @ np.roll(x, -1)) / 2 for x, y in (each.T for each in outlines)]
    points = np.insert(np.vstack(outlines), 1, 0, axis=1)  # They face -y.
    lines = [
        f"point3f[] points = {array(points)}",
        f"int[] faceVertexCounts = {[len(each) for each in outlines]}",
        f"int[] faceVertexIndices = {list(range(len(points)))}",
        "int[] holeIndices = [5]",
        f'uniform token orientation = "{orientation}"',
    ]
    mesh = joined(write_stage(tmp_path / "a.usda", prim("Mesh", "a", *lines)))
    signed = mesh.triangles_cross[:, 1] / (-2 if orientation == "rightHanded" else 2)
    assert signed.min() >= 0
    assert signed.sum() == pytest.approx(sum(areas) - areas[5])


def test_normals_are_authored_or_smooth_or_flat(tmp_path):
    roof = """
    point3f[] points = [(0, 0, 1), (0, 1, 1), (4, 0, 0), (-4, 0, 0)]
    int[] faceVertexCounts = [3, 3]
    int[] faceVertexIndices = [0, 2, 1, 0, 1, 3]
    """
    kinds = [
        'normal3f[] normals = [(0, 3, 4), (0, 3, 4)] (interpolation = "uniform")',
        "",
        'token subdivisionScheme = "none"',
    ]
    body = "".join(prim("Mesh", f"a{n}", roof, kind) for n, kind in enumerate(kinds))
    meshes = [mesh for _, mesh in load_meshes(write_stage(tmp_path / "a.usda", body))]
    at_the_ridge = [mesh.vertex_normals[mesh.faces[0, 0]] for mesh in meshes]
    np.testing.assert_allclose(
        at_the_ridge, [(0, 0.6, 0.8), (0, 0, 1), np.array([1, 0, 4]) / 17**0.5], atol=1e-6
    )


def test_subsets_materials_and_display_colors_are_drawn(tmp_path):
    grid = f"""
    point3f[] points = {[(x, y, 0) for y in (1, 0, -1) for x in (-1, 0, 1)]}
    int[] faceVertexCounts = [4, 4, 4, 4]
    int[] faceVertexIndices = {[n + step for n in (0, 1, 3, 4) for step in (0, 3, 4, 1)]}
    color3f[] primvars:displayColor = [(0, 0, 0), (0, 0, 0), (0, 0, 1), (1, 1, 0)] (interpolation = "uniform")
    uniform bool doubleSided = true
    """
    subsets = [
        prim(
            "GeomSubset",
            name,
            'uniform token familyName = "materialBind"',
            f"int[] indices = [{n}]",
            f"rel material:binding = </{name}>",
            metadata=BINDS,
        )
        for n, name in enumerate(("paint", "omni"))
    ]
    mdl = [
        'uniform token info:implementationSource = "sourceAsset"',
        "uniform asset info:mdl:sourceAsset = @OmniPBR.mdl@",
        'uniform token info:mdl:sourceAsset:subIdentifier = "OmniPBR"',
        "token outputs:out",
    ]
    omni = prim("Shader", "s", *mdl, "color3f inputs:diffuse_color_constant = (0, 1, 0)")
    materials = material("paint", "color3f inputs:diffuseColor = (0.214, 0, 0)") + prim(
        "Material", "omni", "token outputs:mdl:surface.connect = </omni/s.outputs:out>", omni
    )
    path = write_stage(tmp_path / "a.usda", prim("Mesh", "a", grid, *subsets) + materials)
    np.testing.assert_allclose(quarters(look(path)), [(128, 0, 0), GREEN, BLUE, YELLOW], atol=2)
    from_below = look(path, pos=(0, 0, -4), look_at=(0.001, 0, 0))
    assert np.isfinite([from_below.depth[row, column] for row in (15, 25) for column in (15, 25)]).all()


def test_a_material_gives_its_opacity_metal_and_roughness(tmp_path):
    inputs = ["float inputs:opacity = 0.4", "float inputs:metallic = 0.75", "float inputs:roughness = 0.25"]
    body = prim("Xform", "a", "rel material:binding = </m>", prim("Cube", "b"), metadata=BINDS)
    path = write_stage(tmp_path / "a.usda", body + material("m", *inputs))
    source = load_meshes(path)[0][1].visual.material
    assert (source.metallicFactor, source.roughnessFactor) == (0.75, 0.25)
    assert read_mesh_file(path, np.eye(4)).parts[0].material.rgba[3] == pytest.approx(0.4)


def test_a_texture_is_drawn_upright_and_follows_its_transform(tmp_path):
    np.testing.assert_allclose(quarters(look(textured_square(tmp_path))), [RED, GREEN, BLUE, YELLOW], atol=2)
    # The coordinates turn anticlockwise, so the picture turns clockwise.
    turned = textured_square(tmp_path, "float inputs:rotation = 90", "float2 inputs:translation = (1, 0)")
    np.testing.assert_allclose(quarters(look(turned)), [BLUE, RED, YELLOW, GREEN], atol=2)


@pytest.mark.parametrize("root_name", ["root.usda", "download"])
def test_a_stage_packed_as_a_usdz_needs_no_other_file(tmp_path, root_name):
    for name in ("source", "packed"):
        (tmp_path / name).mkdir()
    textured_square(tmp_path / "source")
    root = write_stage(tmp_path / root_name, "", stages.METRIC + "\nsubLayers = [@source/a.usda@]")
    usd.write_usdz(root, tmp_path / "packed" / "a.usdz")
    shutil.rmtree(tmp_path / "source")
    assert not usd.has_splats(tmp_path / "packed" / "a.usdz")
    np.testing.assert_allclose(
        quarters(look(tmp_path / "packed" / "a.usdz")), [RED, GREEN, BLUE, YELLOW], atol=2
    )


@pytest.mark.filterwarnings("error::tickcam.TickcamWarning")
def test_a_stage_with_meshes_and_gaussians_is_drawn_whole_when_it_is_listed_as_both(tmp_path):
    card = stages.field("card", sheet(1, 100.0, 15.0, 3.0))
    body = card + prim("Plane", "floor", 'token axis = "Y"', "double width = 200", "double length = 200")
    path = write_stage(tmp_path / "a.usda", body, 'metersPerUnit = 0.01\nupAxis = "Y"')
    assert usd.has_splats(path)
    with pytest.warns(TickcamWarning, match="List it among the package's splats too"):
        assert look(path).depth[20, 20] == pytest.approx(4)
    with attach(ScenePackage.write(tmp_path, splats=[tickcam.Splat("a.usda")])) as sensors:
        assert sensors.reset()["eye"].depth[20, [20, 28]] == pytest.approx((3, 4), abs=0.01)


def test_what_cannot_be_drawn_is_named(tmp_path):
    path = textured_square(tmp_path)
    path.write_text(path.read_text().replace("poster.png", "tile.<UDIM>.png") + prim("BasisCurves", "wire"))
    with pytest.warns(TickcamWarning, match="BasisCurves prims of 'a.usda', UDIM textures of 'a.usda'"):
        assert look(path).depth[20, 20] == pytest.approx(4)


def test_a_reset_notices_a_change_to_a_layer_or_a_texture_outside_the_package(tmp_path, monkeypatch):
    monkeypatch.undo()  # Through a child process, as users read.
    layer = textured_square(tmp_path)
    (tmp_path / "package").mkdir()
    write_stage(tmp_path / "package" / "root.usda", "", stages.METRIC + "\nsubLayers = [@../a.usda@]")
    with attach(ScenePackage.write(tmp_path / "package", visuals=["root.usda"])) as sensors:
        assert sensors.reset()["eye"].depth[20, 20] == pytest.approx(4)
        packages.poster().visual.material.baseColorTexture.rotate(180).save(tmp_path / "poster.png")
        np.testing.assert_allclose(quarters(sensors.reset()["eye"]), [YELLOW, BLUE, GREEN, RED], atol=2)
        layer.write_text(layer.read_text().replace("point3f[]", translate(0, 0, 1) + "\npoint3f[]"))
        assert sensors.reset()["eye"].depth[20, 20] == pytest.approx(3)
        monkeypatch.setattr(stages.client, "_run_child", None)  # Nothing has changed, so nothing is read.
        sensors.reset()
