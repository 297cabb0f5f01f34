"""Lidar presets, beam files and pattern files, against data sheets and the vendors' drivers."""

import json
import re

import msgspec
import numpy as np
import pytest
import yaml

from tests.support.overwriting import overwrite_unnoticed
from tests.support.worlds import data_path
from tickcam import Lidar, Rig, TickcamError
from tickcam.calib.lidar import lidar_model
from tickcam.calib.lidars import PRESETS, LidarGrid, ScanPattern
from tickcam.calib.specs import LidarSpec
from tickcam.errors import ProtocolError, TickcamWarning
from tickcam.sync.messages import decode

LIVOX = "lidar/livox_mid360_first200k.npy"
VELODYNE = """lasers:
- {laser_id: 1, rot_correction: 0.1, vert_correction: 0.00001, horiz_offset_correction: 0.026}
- {laser_id: 0, rot_correction: -0.05, vert_correction: -0.2, vert_offset_correction: 0.2}
num_lasers: 2
"""
OUSTER = """{"beam_altitude_angles": [10, -0.00001], "beam_azimuth_angles": [3, -1],
"beam_to_lidar_transform": [1, 0, 0, 20, 0, 1, 0, 0, 0, 0, 1, 7, 0, 0, 0, 1], "lidar_mode": "512x10",
"lidar_to_sensor_transform": [0, 0, 1, 5, 0, -1, 0, 6, 1, 0, 0, 30, 0, 0, 0, 1]}
"""
HESAI = "Channel,Elevation,Azimuth\n" + "".join(f"{n + 1},{7.5 - n},{n / 4}\n" for n in range(16))
PATTERN = "azimuth_deg,elevation_deg\n10.5,-2.25\n200,30\n-45,0.00001\n"
ROBOSENSE = "".join(f"{2 * n - 15}.25,{n / 10}\n" for n in range(16))
TEXTS = {"velodyne": VELODYNE, "ouster": OUSTER, "hesai": HESAI, "robosense": ROBOSENSE, "pattern": PATTERN}


def firings_of(sweep_s=0.1, end_ns=0, **fields):
    return lidar_model(Lidar(**fields)).pattern.firings(sweep_s, end_ns)


def directions(azimuths, elevations):
    azimuths, elevations = np.broadcast_arrays(azimuths, elevations)
    axes = np.cos(elevations) * np.cos(azimuths), np.cos(elevations) * np.sin(azimuths), np.sin(elevations)
    return np.stack(axes, axis=-1).reshape(-1, 3)


def angles_deg(firings):
    x, y, z = firings.directions.T.astype(float)
    return np.degrees([np.arctan2(y, x), np.arctan2(z, np.hypot(x, y))])


def points_at(firings, range_m):
    return firings.directions * range_m + (0 if firings.origins is None else firings.origins)


def write_file(tmp_path, content, name="beams.txt"):
    path = tmp_path / name
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


def model_of(tmp_path, kind, content, name="beams.txt"):
    return lidar_model(
        Lidar(**{"pattern" if kind == "pattern" else "calibration": write_file(tmp_path, content, name)})
    )


@pytest.mark.parametrize(
    ("preset", "rays", "rings", "lowest_deg", "highest_deg"),
    [
        ("velodyne-vlp16", 28_928, 16, -15, 15),
        ("velodyne-vlp32c", 57_856, 32, -25, 15),
        ("ouster-os0", 131_072, 128, -45, 45),
        ("ouster-os0-32", 32_768, 32, -45, 45),
        ("ouster-os1-64", 65_536, 64, -22.5, 22.5),
        ("livox-mid360", 20_000, 4, -7, 52),
        ("planar", 1440, 1, 0, 0),
    ],
)
def test_presets_match_their_data_sheets(preset, rays, rings, lowest_deg, highest_deg):
    firings = firings_of(preset=preset)
    azimuths, elevations = angles_deg(firings)
    assert (len(azimuths), len(set(firings.rings))) == (rays, rings)
    np.testing.assert_allclose([elevations.min(), elevations.max()], [lowest_deg, highest_deg], atol=0.5)
    assert np.histogram(azimuths, 12, (-180, 180))[0].min() > rays / 14
    assert (np.diff(firings.times_s) >= 0).all() and 0.099 < firings.times_s[-1] < 0.1


@pytest.mark.parametrize("preset", PRESETS)
def test_a_preset_encodes_small_and_round_trips(preset):
    pattern = PRESETS[preset].pattern
    payload = msgspec.msgpack.encode(pattern)
    assert len(payload) < 8000
    assert msgspec.msgpack.decode(payload, type=ScanPattern) == pattern


@pytest.mark.parametrize(
    ("preset", "file", "tolerance_m"),
    [
        ("velodyne-vlp16", "velodyne_VLP16db.yaml", 1e-5),
        ("velodyne-vlp32c", "velodyne_VeloView-VLP-32C.yaml", 1e-5),
        ("ouster-os0-128", "ouster_OS-0-128_v3.0.1.json", 0.035),  # One unit's own beams: two degrees.
    ],
)
def test_presets_match_the_vendors_files(preset, file, tolerance_m):
    ours = firings_of(preset=preset)
    theirs = firings_of(calibration=data_path(f"lidar/{file}"))
    np.testing.assert_allclose(points_at(ours, 1), points_at(theirs, 1), atol=tolerance_m)
    np.testing.assert_array_equal(ours.times_s, theirs.times_s)


def test_the_mid360_follows_the_published_pattern():
    theirs = directions(*np.load(data_path(LIVOX)).T)
    sweeps = [firings_of(preset="livox-mid360", end_ns=n * 10**8) for n in range(1, 11)]
    ours = np.concatenate([sweep.directions for sweep in sweeps])
    errors_deg = np.degrees(np.linalg.norm(ours - theirs, axis=1))
    assert np.sqrt(np.mean(errors_deg**2)) < 0.15 and errors_deg.max() < 0.6

    def cells(rays):
        degrees = np.degrees([np.arctan2(rays[:, 1], rays[:, 0]), np.arcsin(rays[:, 2])])
        return np.histogram2d(*degrees, (360, 62), ((-180, 180), (-8, 54)))[0]

    for count in (20_000, 60_000, 200_000):
        assert np.count_nonzero(cells(ours[:count])) == pytest.approx(
            np.count_nonzero(cells(theirs[:count])), 0.02
        )
    assert np.abs(cells(ours).sum(0) - cells(theirs).sum(0)).sum() < 0.02 * len(ours)


def test_the_mid360_fires_the_same_rays_whatever_the_sweep_length():
    day_ns = 86_400 * 10**9 + 15_000
    whole = firings_of(0.2, day_ns, preset="livox-mid360")
    first, second = (firings_of(0.1, day_ns - back, preset="livox-mid360") for back in (10**8, 0))
    np.testing.assert_allclose(whole.directions, np.vstack([first.directions, second.directions]), atol=1e-6)
    assert np.median(np.linalg.norm(first.directions - second.directions, axis=1)) > 0.1


@pytest.mark.parametrize("file", ["velodyne_VLP16db.yaml", "velodyne_VeloView-VLP-32C.yaml", None])
def test_a_velodyne_file_gives_the_points_of_its_driver(tmp_path, file):
    path = data_path(f"lidar/{file}") if file else write_file(tmp_path, VELODYNE)
    lasers = sorted(yaml.safe_load(path.read_text())["lasers"], key=lambda laser: laser["laser_id"])
    rot, vert, side, up = (
        np.array([laser.get(f"{key}_correction", 0) for laser in lasers])
        for key in ("rot", "vert", "horiz_offset", "vert_offset")
    )
    firings = firings_of(calibration=path)
    angle = 2 * np.pi * firings.times_s.reshape(-1, len(lasers)) / 0.1 - rot
    level = 5 * np.cos(vert) - up * np.sin(vert)
    right = level * np.sin(angle) - side * np.cos(angle)
    ahead = level * np.cos(angle) + side * np.sin(angle)
    expected = np.dstack([ahead, -right, 0 * angle + 5 * np.sin(vert) + up * np.cos(vert)])
    np.testing.assert_allclose(points_at(firings, 5), expected.reshape(-1, 3), atol=1e-5)
    assert (np.diff(vert[np.argsort(firings.rings[: len(lasers)])]) > 0).all()


@pytest.mark.parametrize("file", ["ouster_OS-0-128_v3.0.1.json", "ouster_OS-1-32-G_legacy.json", None])
def test_an_ouster_file_gives_the_points_of_its_sdk(tmp_path, file):
    path = data_path(f"lidar/{file}") if file else write_file(tmp_path, OUSTER)
    document = json.loads(path.read_text())
    beams = document.get("beam_intrinsics", document)
    lidar = document.get("lidar_intrinsics", document)
    x_mm, z_mm = (beams["lidar_origin_to_beam_origin_mm"], 0) if file else (20, 7)
    columns = 1024 if file else 512
    encoder = 2 * np.pi * (1 - np.arange(columns) / columns)[:, None]
    azimuths, elevations = np.radians([beams["beam_azimuth_angles"], beams["beam_altitude_angles"]])
    origins_mm = x_mm * directions(encoder, 0 * elevations) + (0, 0, z_mm)
    T = np.reshape(lidar["lidar_to_sensor_transform"], (4, 4))
    expected_mm = (5000 * directions(encoder - azimuths, elevations) + origins_mm) @ T[:3, :3].T + T[:3, 3]
    np.testing.assert_allclose(points_at(firings_of(calibration=path), 5), expected_mm / 1000, atol=1e-5)


def test_an_ousters_window_leaves_out_columns(tmp_path):
    path = write_file(tmp_path, OUSTER.replace("{", '{"data_format": {"column_window": [510, 1]},'))
    np.testing.assert_allclose(firings_of(calibration=path).times_s[::2] * 5120, [0, 1, 510, 511], atol=1e-3)


def ouster(altitudes, azimuths, **more):
    return json.dumps({"beam_altitude_angles": list(altitudes), "beam_azimuth_angles": list(azimuths)} | more)


@pytest.mark.parametrize(("line", "step"), [("OS-1-16-A0", 4), ("OS-1-32-A02", 2)])
@pytest.mark.parametrize("padded", [True, False], ids=["firmware 1.13", "firmware 1.12"])
def test_an_early_ouster_fires_only_its_own_beams(tmp_path, line, step, padded):
    angles = np.array([np.linspace(16, -16, 64), np.tile([3.0, 1, -1, -3], 16)])
    fires = np.arange(64) % step == step - 1
    listed = ouster(*(angles * fires if padded else angles), prod_line=line)
    model = model_of(tmp_path, "ouster", listed)
    np.testing.assert_array_equal(model.pattern.elevations_deg, angles[0, fires])
    np.testing.assert_array_equal(model.pattern.azimuths_deg, -angles[1, fires])
    assert set(model.pattern.firings(0.1).rings) == set(range(64 // step))
    assert model.pattern.origins_m[0] == pytest.approx((0.015806, 0, 0))  # The SDK's default for an OS-1.


def test_old_ouster_firmware_lacks_sections_and_a_level_beam_is_kept(tmp_path):
    content = ouster([5, 0, -5], [1, 0, -1], lidar_data_format="error: unknown command")
    assert model_of(tmp_path, "ouster", content).pattern.elevations_deg == (5, 0, -5)
    for content, cause in [
        (ouster([0, 0], [0, 0]), "all its beam angles are zero"),
        (ouster(range(1, 65), range(64), prod_line="OS-1-16-B7"), "64 beams, but an OS-1-16-B7 fires 16"),
    ]:
        with pytest.raises(TickcamError, match=cause):
            model_of(tmp_path, "ouster", content)


def test_an_ousters_mode_sets_its_rate_unless_one_is_given(tmp_path):
    path = write_file(tmp_path, OUSTER.replace("512x10", "512x20"))
    assert Lidar(calibration=path).rate_hz == 20
    assert [Lidar(calibration=path, rate_hz=rate).rate_hz for rate in (10, 10.0, None)] == [10, 10, None]
    assert Lidar(preset="planar").rate_hz == 10
    text = "lidars: {a: {calibration: beams.txt}, b: {calibration: beams.txt, rate_hz: 10}}"
    assert [each.rate_hz for each in Rig.load(write_file(tmp_path, text, "rig.yaml")).lidars.values()] == [
        20,
        10,
    ]


def hesai(elevations):
    return "Channel,Elevation,Azimuth\n" + "".join(
        f"{n},{each},1.5\n" for n, each in enumerate(elevations, 1)
    )


@pytest.mark.parametrize(
    ("channels", "top", "bottom", "end"),
    [(90, 14.4, -25, ""), (128, 15, -25, ""), (128, 89, -5, "e1" * 32 + ",,\n")],
    ids=["Pandar90", "OT128", "JT128 with its checksum"],
)
def test_a_spinning_hesai_has_all_its_channels(tmp_path, channels, top, bottom, end):
    elevations = np.linspace(top, bottom, channels)
    model = model_of(tmp_path, "hesai", hesai(elevations) + end)
    np.testing.assert_array_equal(model.pattern.elevations_deg, elevations)


@pytest.mark.parametrize(
    ("content", "name"),
    [
        (hesai(np.linspace(12.9, -12.5, 128)), "AT128"),
        (b"\xee\xff\x01\x05" + bytes(60), "AT128"),
        (b"\xee\xff\x02\x01" + bytes(60), "FT120"),
        (b"\xee\xff\x04\x02" + bytes(60), "ATX"),
    ],
    ids=["AT128 CSV", "AT128", "FT120", "ATX"],
)
def test_a_hesai_that_does_not_spin_is_refused_by_name(tmp_path, content, name):
    with pytest.raises(TickcamError, match=f"Hesai {name}, which does not spin"):
        model_of(tmp_path, "hesai", content)


def test_a_robosense_file_gives_the_points_of_its_driver(tmp_path):
    vertical, horizontal = np.radians(np.loadtxt(ROBOSENSE.splitlines(), delimiter=",")).T
    firings = firings_of(calibration=write_file(tmp_path, ROBOSENSE))
    encoder = 2 * np.pi * firings.times_s.reshape(-1, 16) / 0.1
    x = 5 * np.cos(vertical) * np.cos(encoder + horizontal) + 0.03825 * np.cos(encoder)
    y = -5 * np.cos(vertical) * np.sin(encoder + horizontal) - 0.03825 * np.sin(encoder)
    expected = np.dstack([x, y, 0 * x + 5 * np.sin(vertical)]).reshape(-1, 3)
    np.testing.assert_allclose(points_at(firings, 5), expected, atol=1e-5)
    assert len(encoder) == 1801
    one_column = re.sub(",.*", "", ROBOSENSE)
    assert model_of(tmp_path, "robosense", one_column).pattern.elevations_deg[::15] == (-15.25, 15.25)


@pytest.mark.parametrize(("name", "points"), [("JT16", 4800), ("PandarXT", 64_000), ("Pandar64", 115_200)])
def test_a_hesai_file_gives_the_points_of_its_driver(name, points):
    path = data_path(f"lidar/hesai_{name}.csv")
    _, elevations, offsets = np.radians(np.loadtxt(path, delimiter=",", skiprows=1)).T
    firings = firings_of(calibration=path)
    angle = 2 * np.pi * firings.times_s.reshape(-1, len(offsets)) / 0.1 + offsets
    np.testing.assert_allclose(firings.directions, directions(angle, elevations)[:, [1, 0, 2]], atol=2e-6)
    assert len(firings.times_s) == points


@pytest.mark.filterwarnings("error")
def test_a_pattern_file_continues_across_sweeps_and_wraps_around():
    path = data_path(LIVOX)
    expected = directions(*np.load(path).T)
    for sweep in (0, 1, 10, 13):
        firings = firings_of(end_ns=sweep * 10**8, pattern=path, points_per_s=200_000)
        np.testing.assert_allclose(
            firings.directions, expected.reshape(10, -1, 3)[(sweep - 1) % 10], atol=1e-6
        )
    np.testing.assert_allclose(firings.times_s, np.arange(20_000) / 200_000, atol=1e-8)


@pytest.mark.filterwarnings("error")
def test_every_form_of_a_pattern_file_gives_its_angles(tmp_path):
    expected = np.array([[10.5, -2.25], [-160, 30], [-45, 0]])
    np.save(tmp_path / "deg.npy", np.asfortranarray(expected))
    np.save(tmp_path / "rad.npy", np.radians(expected).astype(">f4"))
    np.savetxt(tmp_path / "bare.txt", expected)
    np.savetxt(
        tmp_path / "rad.csv", np.radians(expected[:, ::-1]), delimiter=",", header="el (rad), az (rad)"
    )
    write_file(tmp_path, "Time/s,Azimuth/deg,Zenith/deg\n1,10.5,92.25\n2,200,60\n3,315,90\n", "livox.csv")
    for path in tmp_path.iterdir():
        firings = firings_of(pattern=path)
        np.testing.assert_allclose(angles_deg(firings).T, expected, atol=1e-4)
        np.testing.assert_allclose(firings.times_s, [0, 0.1 / 3, 0.2 / 3], atol=1e-8)


@pytest.mark.parametrize("name", ["narrow.npy", "narrow.csv"])
@pytest.mark.parametrize("half_width", [1, 3, 2.8731])
def test_a_pattern_in_small_degrees_is_not_taken_for_radians(tmp_path, name, half_width):
    angles = np.column_stack([np.linspace(-half_width, half_width, 50), np.linspace(1, -0.5, 50)])
    path = tmp_path / name
    (np.save if name.endswith("npy") else np.savetxt)(path, angles)
    with pytest.raises(TickcamError, match=r"narrow.*degrees or radians.*angle_unit"):
        Lidar(pattern=path)
    np.testing.assert_allclose(angles_deg(firings_of(pattern=path, angle_unit="deg")).T, angles, atol=1e-4)
    rig = Rig.load(write_file(tmp_path, f"lidars: {{a: {{pattern: {name}, angle_unit: deg}}}}", "rig.yaml"))
    assert rig.lidars["a"] == Lidar(pattern=path, angle_unit="deg")
    in_radians = angles_deg(firings_of(pattern=path, angle_unit="rad")).T
    np.testing.assert_allclose(in_radians, np.degrees(angles), atol=1e-4)


def test_measured_angles_that_fit_radians_are_radians_with_a_warning(tmp_path):
    path = tmp_path / "rays.npy"
    angles = np.array([[0.6143, -0.6712], [-0.6109, 0.6731]])
    np.save(path, angles)
    with pytest.warns(TickcamWarning, match="read as radians"):
        np.testing.assert_allclose(angles_deg(firings_of(pattern=path)).T, np.degrees(angles), atol=1e-4)
    with pytest.raises(TickcamError, match="another unit"):
        Lidar(pattern=write_file(tmp_path, PATTERN), angle_unit="rad")


def test_a_grid_spans_its_angles():
    firings = firings_of(
        pattern=LidarGrid(columns=3, azimuth_span_deg=(40, -20), rows=2, elevation_span_deg=(5, -10))
    )
    np.testing.assert_allclose(angles_deg(firings), [[40, 40, 10, 10, -20, -20], [5, -10] * 3], atol=1e-4)
    assert firings.rings.tolist() == [1, 0] * 3
    whole_turn = firings_of(pattern={"columns": 4, "azimuth_span_deg": (-45, 315)})
    np.testing.assert_allclose(angles_deg(whole_turn), [[-45, 45, 135, -135], [0] * 4], atol=1e-4)
    np.testing.assert_allclose(whole_turn.times_s, [0, 0.025, 0.05, 0.075], atol=1e-8)


def test_a_rig_file_holds_grids_and_paths_beside_it(tmp_path):
    beams = write_file(tmp_path, HESAI, "beams.csv")
    listed = write_file(tmp_path, PATTERN, "rays.csv")
    rig = (
        "lidars:\n a: {calibration: beams.csv}\n b: {pattern: rays.csv, points_per_s: 1e3}\n c:\n  pattern: "
    )
    assert Rig.load(write_file(tmp_path, rig + "{columns: 90, elevations_deg: [-5, 5]}")).lidars == {
        "a": Lidar(calibration=beams),
        "b": Lidar(pattern=listed, points_per_s=1000),
        "c": Lidar(pattern=LidarGrid(columns=90, elevations_deg=(-5, 5))),
    }


VARIANTS = {
    "bom and crlf": lambda text: "\ufeff" + text.replace("\n", "\r\n"),
    "utf-16": lambda text: text.encode("utf-16"),
    "upper case": str.upper,
    "exponents": lambda text: text.replace("0.00001", "1e-5"),
    "blank lines": lambda text: "\n" + text.replace("\n", "\n\n"),
}
CSV_VARIANTS = {
    "semicolons": lambda text: text.replace(",", ";").replace(".", ","),
    "tabs": lambda text: text.replace(",", "\t"),
    "quoted commas": lambda text: re.sub(r"[^,\n]+", lambda cell: f'"{cell[0].replace(".", ",")}"', text),
    "title and empty cells": lambda text: "EEFF,1,1\n" + text.replace("\n", ",,\n") + ",,,\n",
}


@pytest.mark.parametrize("kind", TEXTS)
def test_files_as_people_save_them_give_the_same_lidar(tmp_path, kind):
    clean = model_of(tmp_path, kind, TEXTS[kind])
    more = {"velodyne": {"opencv": lambda text: "%YAML:1.0\n" + text}, "ouster": {}}.get(kind, CSV_VARIANTS)
    for name, save in (VARIANTS | more).items():
        if kind == "robosense" and "title" in name:
            continue  # With no header, nothing marks the end of a title.
        assert model_of(tmp_path, kind, save(TEXTS[kind]), name) == clean, name


@pytest.mark.parametrize(
    ("kind", "old", "new", "cause"),
    [
        ("velodyne", VELODYNE, " \n", "empty"),
        ("velodyne", VELODYNE, "image_width: 640", "not a Velodyne YAML"),
        ("velodyne", "num_lasers: 2", "num_lasers: 16", "cut off"),
        ("velodyne", "laser_id: 1", "laser_id: 0", "missing or repeated"),
        ("velodyne", "-0.2", "-15", "radians"),
        ("velodyne", "-0.2", ".nan", "vert_correction of laser 1 must be a finite number"),
        ("velodyne", "0.2}", "0.2", "not valid YAML"),
        ("ouster", "[3, -1]", "[3]", "beam_azimuth_angles must be a list of 2"),
        ("ouster", "[0, 0, 1, 5", "[0, 0, 2, 5", "rotation"),
        ("ouster", "512x10", "fast", "lidar_mode"),
        ("ouster", "[10,", "[100,", "within 90 degrees"),
        ("hesai", "7.5", "7,5", "line 2 has 4 cells.*semicolons"),
        ("hesai", "16,-7.5,3.75\n", "", "15 channels.*cut off"),
        ("hesai", "6.5", "six", "cell 2 of line 3.*'six'"),
        ("hesai", HESAI, PATTERN, "as `pattern`"),
        ("robosense", "-15.25,0.0\n", "", "RoboSense.*15 beams.*cut off"),
        ("pattern", PATTERN, "# el,az\n10 20\n30 40\n", "line 1 names the columns"),
        ("pattern", PATTERN, HESAI, "as `calibration`"),
        ("pattern", "200,30", "30,200", "point 2.*azimuth comes first"),
        ("pattern", "200", "#DIV/0!", "cell 1 of line 3"),
        ("pattern", PATTERN, "1,2,3\n", "two columns"),
    ],
    ids=lambda value: value[:12],
)
def test_a_bad_file_gets_an_error_that_names_the_cause(tmp_path, kind, old, new, cause):
    with pytest.raises(TickcamError, match=rf"beams\.txt.*{cause}"):
        model_of(tmp_path, kind, TEXTS[kind].replace(old, new, 1))


def test_a_bad_array_gets_an_error_that_names_the_cause(tmp_path):
    for array, cut, cause in [
        (np.zeros((9, 3)), 0, r"\(N, 2\)"),
        (np.full((9, 2), None), 0, "of object"),
        (np.full((9, 2), np.nan), 0, "point 1"),
        (np.zeros((9, 2)), 8, "cut off"),
    ]:
        path = tmp_path / "rays.npy"
        np.save(path, array)
        with pytest.raises(TickcamError, match=cause):
            Lidar(pattern=write_file(tmp_path, path.read_bytes()[: -cut or None], cause[-3:]))


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"preset": "planar", "pattern": {}}, "only one of preset and pattern"),
        ({"preset": "mid360"}, "'livox-mid360'"),
        ({"preset": "planar", "points_per_s": 10}, "only with a pattern file"),
        ({"calibration": "absent.json"}, "Cannot read.*absent.json"),
        ({"calibration": "."}, "not a file"),
        ({"pattern": np.zeros((4, 2))}, "numpy.save"),
        ({"pattern": {"column": 4}}, "'columns'"),
        ({"pattern": {"columns": 2.5}}, "whole number"),
        ({"pattern": {"rows": 4}}, "need elevation_span_deg"),
        ({"pattern": {"elevations_deg": [91]}}, "-90 to 90"),
        ({"pattern": {"columns": 10**6, "elevations_deg": range(9)}}, "9,000,000 rays, past the limit"),
    ],
)
def test_a_bad_lidar_is_refused(fields, cause):
    with pytest.raises(TickcamError, match=cause):
        Lidar(**fields)


def test_a_file_is_parsed_again_only_when_it_changes(tmp_path):
    lidar = Lidar(calibration=write_file(tmp_path, HESAI))
    assert lidar_model(lidar).pattern is lidar_model(lidar).pattern
    overwrite_unnoticed(tmp_path / "beams.txt", HESAI.replace("1,7.5", "1,7.7").encode())
    assert lidar_model(lidar).pattern.elevations_deg[0] == 7.7


@pytest.mark.parametrize(
    ("preset", "changes", "sweep_s"),
    [
        ("velodyne-vlp16", {}, 100.0),
        ("velodyne-vlp16", {}, float("nan")),
        ("velodyne-vlp16", {"column_period_s": 0.0}, 0.1),
        ("velodyne-vlp16", {"delays_s": [0.0]}, 0.1),
        ("planar", {"columns": 2**40}, 0.1),
        ("planar", {"elevations_deg": [float("nan")]}, 0.1),
        ("livox-mid360", {"points_per_s": 1e9}, 0.1),
        ("livox-mid360", {"lasers": 0}, 0.1),
        ("planar", {"type": "listed", "angles": bytes(8), "points_per_s": 1e9}, 0.1),
        ("planar", {"type": "listed", "angles": b""}, 0.1),
    ],
)
def test_a_worker_refuses_a_pattern_past_its_limits(preset, changes, sweep_s):
    mount = {"name": "top", "entity": 0, "pos": (0, 0, 0), "quat_wxyz": (1, 0, 0, 0), "near_m": 0, "far_m": 9}
    spec = LidarSpec(**mount, pattern=PRESETS[preset].pattern, sweep_s=0.1, housing=())
    message = msgspec.to_builtins(spec) | {"sweep_s": sweep_s}
    message["pattern"] |= changes
    with pytest.raises(ProtocolError, match="lidar"):
        decode(msgspec.msgpack.encode(message), LidarSpec)
