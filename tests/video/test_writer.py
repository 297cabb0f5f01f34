"""The video and its tiles, read back with OpenCV and by parsing the MP4 boxes."""

import struct
from pathlib import Path
from types import SimpleNamespace

import cv2
import numpy as np
import pytest

from tickcam import Camera, Rig, TickcamError
from tickcam.geometry import color
from tickcam.video.writer import VideoWriter

RIG = Rig(cameras={"eye": Camera(mjcf="eye", size=(333, 201), rate_hz=10, outputs=["rgb"])})


def frame(rgb):
    return {
        "eye": SimpleNamespace(rgb=np.full((201, 333, 3), rgb, np.uint8), stamp=SimpleNamespace(time_ns=0))
    }


def mp4_boxes(content):
    while content:
        size, name = struct.unpack_from(">I4s", content)
        yield name, content[8:size]
        content = content[size:]


def test_the_video_is_faststart_h264_with_the_right_colors(tmp_path):
    colors = [(220, 30, 30), (30, 200, 40), (20, 40, 230)]
    with VideoWriter(RIG, tmp_path) as writer:
        for n, rgb in enumerate(colors):
            writer.add(frame(rgb), n / 10)
    parts = dict(mp4_boxes(writer.video_path.read_bytes()))
    assert list(parts).index(b"moov") < list(parts).index(b"mdat")
    profile = parts[b"moov"].partition(b"avcC")[2][1]
    assert profile in (66, 77, 100)  # Baseline, Main and High hold only 8-bit 4:2:0.
    video = cv2.VideoCapture(str(writer.video_path))
    assert video.get(cv2.CAP_PROP_FPS) == 10
    for rgb in colors:
        assert video.read()[1][200, 320, ::-1].tolist() == pytest.approx(rgb, abs=4)
    assert not video.read()[0]
    assert cv2.imread(str(writer.picture_path))[200, 320, ::-1].tolist() == list(colors[-1])


@pytest.mark.parametrize("name", ["sensors.mp4", "sensors.png"])
@pytest.mark.parametrize("frames", [1, 30])
def test_a_full_disk_is_reported(tmp_path, name, frames):
    (tmp_path / name).symlink_to(Path("/dev/full"))
    noise = np.random.default_rng(0).integers(0, 256, (frames, 201, 333, 3))
    with pytest.raises(TickcamError, match=f"{name}: the disk is full"), VideoWriter(RIG, tmp_path) as writer:
        for n, rgb in enumerate(noise):
            writer.add(frame(rgb), n / 10)


@pytest.mark.parametrize("name", ["TURBO", "PLASMA"])
def test_the_color_maps_match_opencvs(name):
    theirs = cv2.applyColorMap(np.arange(256, dtype=np.uint8)[:, None], getattr(cv2, f"COLORMAP_{name}"))
    np.testing.assert_allclose(getattr(color, name).astype(int), theirs[:, 0, ::-1], atol=6)
