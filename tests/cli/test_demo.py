"""`tickcam demo`, run as a user runs it."""

import re
import subprocess
import sys

import cv2


def test_the_demo_writes_a_video_of_its_sensors_from_any_folder(tmp_path):
    command = [sys.executable, "-m", "tickcam", "demo", "--seconds", "0.4"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stderr
    for row in (r"chase +30 Hz +13 ", r"front +30 Hz +13 ", r"vlp16 +10 Hz +5 ", "out/demo/sensors.mp4"):
        assert re.search(row, done.stdout), done.stdout
    assert "50%" in done.stderr
    assert sorted(path.name for path in tmp_path.rglob("*.*")) == ["sensors.mp4", "sensors.png"]

    video = cv2.VideoCapture(str(tmp_path / "out/demo/sensors.mp4"))
    frames = []
    while (frame := video.read()[1]) is not None:
        frames.append(frame)
    picture = cv2.imread(str(tmp_path / "out/demo/sensors.png"))
    assert len(frames) == 13 and video.get(cv2.CAP_PROP_FPS) == 30
    assert cv2.PSNR(frames[-1], picture) > cv2.PSNR(frames[0], picture) + 3
    tiles = picture.reshape(2, 360, 2, 640, 3)[:, 40:-40]
    assert tiles.std(axis=(1, 3)).max(axis=-1).min() > 20
