"""Writes the sheet of sensors as a video, and its last state as a picture."""

from collections import deque
from collections.abc import Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Self

import cv2

from tickcam import Rig
from tickcam.calib.rig import sensors_of
from tickcam.cli.sheet import Sample, Sheet
from tickcam.errors import InputError, TickcamError

VIDEO_NAME, PICTURE_NAME = "sensors.mp4", "sensors.png"
FRAMES_PER_S_MAX = 30

# Frames are drawn and encoded beside the physics. A few may queue; after that the physics waits.
_QUEUED_FRAMES_MAX = 8
_FRAME_TIMEOUT_S = 60
# OpenCV's wheels have no H.264 encoder, and their VP9 is slower than the rendering.
_CODEC = "mp4v"


class Film:
    """A video in simulated time. On leaving the `with` block, for any reason, it is finished and playable."""

    def __init__(self, rig: Rig, out: Path) -> None:
        self.video_path, self.picture_path = out / VIDEO_NAME, out / PICTURE_NAME
        fastest_hz = max(sensor.rate_hz or 0 for sensor in sensors_of(rig).values())
        self._frames_per_s = min(max(round(fastest_hz), 1), FRAMES_PER_S_MAX)
        self._sheet = Sheet(rig)
        self._undrawn: dict[str, Sample] = {}
        self._frames = 0
        self._queued: deque[Future[None]] = deque()
        self._thread = ThreadPoolExecutor(1, "tickcam-film")
        try:
            self.video_path.write_bytes(b"")  # OpenCV would not say why it cannot.
        except OSError as error:
            raise InputError(_cannot_write(self.video_path, error.strerror)) from None
        # An absolute path keeps FFmpeg from taking a folder with a colon for a protocol.
        self._file = str(self.video_path.absolute())
        codec = cv2.VideoWriter.fourcc(*_CODEC)
        self._writer = cv2.VideoWriter(self._file, codec, self._frames_per_s, self._sheet.size)
        if not self._writer.isOpened():
            raise TickcamError(f"OpenCV cannot encode {self.video_path}. Reinstall opencv-python-headless.")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, failure: type[BaseException] | None, *_: object) -> None:
        self._thread.shutdown(cancel_futures=failure is not None)
        self._writer.release()
        if failure is None:
            for frame in self._queued:
                frame.result()
            self._sheet.draw(self._undrawn)
            self._write_picture()
            self._check_video()

    def show(self, samples: Mapping[str, Sample], time_s: float) -> None:
        """Take the newest samples, and write the frames that are due by this time."""
        self._undrawn.update(samples)
        while self._frames <= time_s * self._frames_per_s + 1e-9:
            if len(self._queued) == _QUEUED_FRAMES_MAX:
                try:
                    self._queued.popleft().result(_FRAME_TIMEOUT_S)
                except TimeoutError:
                    raise TickcamError(_cannot_write(self.video_path, "the disk does not answer")) from None
            self._queued.append(self._thread.submit(self._write_frame, self._undrawn))
            self._undrawn = {}
            self._frames += 1

    def _write_frame(self, samples: Mapping[str, Sample]) -> None:
        self._sheet.draw(samples)
        self._writer.write(self._sheet.bgr)

    def _write_picture(self) -> None:
        try:
            self.picture_path.write_bytes(cv2.imencode(".png", self._sheet.bgr)[1].tobytes())
        except OSError as error:
            raise TickcamError(_cannot_write(self.picture_path, error.strerror)) from None

    def _check_video(self) -> None:
        """OpenCV's writer raises nothing when the disk fills up, so read the video's index back."""
        video = cv2.VideoCapture(self._file)
        found = max(0, int(video.get(cv2.CAP_PROP_FRAME_COUNT)))
        video.release()
        if found != self._frames:
            reason = f"only {found} of its {self._frames} frames can be read back"
            raise TickcamError(_cannot_write(self.video_path, reason))


def _cannot_write(path: Path, reason: str | None) -> str:
    return f"Cannot write {path}: {reason}. Free some space, or give --out another folder."
