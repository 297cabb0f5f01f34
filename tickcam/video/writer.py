"""Encodes a rig's contact sheet as an H.264 video, and saves its last frame as a PNG."""

import errno
from collections import deque
from collections.abc import Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Self

import av
from PIL import Image

from tickcam import Rig
from tickcam.calib.rig import sensors_of
from tickcam.errors import InputError, TickcamError
from tickcam.video.contact_sheet import ContactSheet, VisualSample
from tickcam.video.lidar_leveling import LidarLeveler

VIDEO_NAME = "sensors.mp4"
PICTURE_NAME = "sensors.png"
FRAMES_PER_S_MAX = 30

# Frames are drawn and encoded on a background thread. With this many queued, the simulation waits.
_QUEUED_FRAMES_MAX = 8
_FRAME_TIMEOUT_S = 60
# A fast preset, since the encoder shares the cores with rendering. Untagged, players guess the colour space.
_X264_OPTIONS = {
    "preset": "superfast",
    "crf": "21",
    "x264-params": "colormatrix=smpte170m:colorprim=bt709:transfer=iec61966-2-1",
}


class VideoWriter:
    """An H.264 video in simulated time. Leaving the `with` block, for any reason, leaves it playable."""

    def __init__(self, rig: Rig, out: Path, leveler: LidarLeveler | None = None) -> None:
        """Without a `leveler`, scans are drawn as they are given."""
        self._leveler = leveler
        self.video_path = out / VIDEO_NAME
        self.picture_path = out / PICTURE_NAME
        fastest_hz = max(sensor.rate_hz or 0 for sensor in sensors_of(rig).values())
        self._frames_per_s = min(max(round(fastest_hz), 1), FRAMES_PER_S_MAX)
        self._sheet = ContactSheet(rig)
        self._undrawn: dict[str, VisualSample] = {}
        self._frame_count = 0
        self._write_error: TickcamError | None = None
        self._queued: deque[Future[None]] = deque()
        self._thread = ThreadPoolExecutor(1, "tickcam-video")
        with _translate_write_errors(self.video_path, InputError):
            self.video_path.write_bytes(b"")
        with _translate_write_errors(self.video_path):
            # An absolute path keeps FFmpeg from taking a folder with a colon for a protocol.
            # With faststart the index comes first, so a browser plays the video as it arrives.
            self._video = av.open(str(self.video_path.absolute()), "w", options={"movflags": "+faststart"})
            self._stream = self._video.add_stream("libx264", self._frames_per_s, options=_X264_OPTIONS)
        encoder = self._stream.codec_context
        encoder.width, encoder.height = self._sheet.size
        encoder.pix_fmt = "yuv420p"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, failure: type[BaseException] | None, *_: object) -> None:
        self._thread.shutdown(cancel_futures=failure is not None)
        if failure is not None:
            with suppress(TickcamError):  # The first failure is the one to report.
                self._finish_video()
            return
        self._finish_video()
        for frame in self._queued:
            frame.result()
        self._sheet.draw(self._undrawn)
        with _translate_write_errors(self.picture_path):
            Image.fromarray(self._sheet.rgb).save(self.picture_path)

    def add(self, samples: Mapping[str, VisualSample], time_s: float) -> None:
        """Take the newest samples by sensor name, and queue the frames that are due by `time_s`."""
        for name, sample in samples.items():
            self._undrawn[name] = self._leveler.level(name, sample) if self._leveler else sample
        while self._frame_count <= time_s * self._frames_per_s + 1e-9:
            if len(self._queued) == _QUEUED_FRAMES_MAX:
                try:
                    self._queued.popleft().result(_FRAME_TIMEOUT_S)
                except TimeoutError:
                    raise TickcamError(_cannot_write(self.video_path, "the disk does not answer")) from None
            self._queued.append(self._thread.submit(self._write_frame, self._undrawn))
            self._undrawn = {}
            self._frame_count += 1

    def _write_frame(self, samples: Mapping[str, VisualSample]) -> None:
        self._sheet.draw(samples)
        self._encode(av.VideoFrame.from_ndarray(self._sheet.rgb, "rgb24"))

    def _encode(self, frame: av.VideoFrame | None) -> None:
        """Encode a frame or, given None, flush the encoder."""
        if self._write_error:  # FFmpeg crashes if it is given a packet after one has failed.
            raise self._write_error
        try:
            with _translate_write_errors(self.video_path):
                self._video.mux(self._stream.encode(frame))
        except TickcamError as error:
            self._write_error = error
            raise

    def _finish_video(self) -> None:
        with _translate_write_errors(self.video_path), self._video:
            self._encode(None)


@contextmanager
def _translate_write_errors(path: Path, error_type: type[TickcamError] = TickcamError) -> Iterator[None]:
    try:
        yield
    except (OSError, av.FFmpegError) as error:
        if error.errno == errno.ENOSPC:
            raise TickcamError(_cannot_write(path, "the disk is full")) from None
        raise error_type(_cannot_write(path, error.strerror)) from None


def _cannot_write(path: Path, reason: str | None) -> str:
    return f"Cannot write {path}: {reason}. Free some space, or give --out another folder."
