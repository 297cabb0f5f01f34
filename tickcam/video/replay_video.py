"""Films the samples of a replay, with its episodes end to end."""

import itertools
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from rich.progress import Progress

from tickcam import Frame, Rig, Scan
from tickcam.cli.console import messages, warn
from tickcam.errors import InputError
from tickcam.recording import records, rigs
from tickcam.recording.reader import Recording
from tickcam.runtime.samples import Sample
from tickcam.video.writer import FRAMES_PER_S_MAX, VideoWriter


def video_rig(recording: Recording, rig: Rig | None) -> Rig:
    """Return the rig given, or else the recording's first."""
    world = next(record for record, _ in recording.log() if isinstance(record, records.WorldRecord))
    rig = rig or rigs.rebuild_rig(world.sensors, recording.manifest(world))
    if not (rig.cameras or rig.lidars):
        raise InputError("The rig has no sensors to film; give --rig one with `cameras` or `lidars`.")
    return rig


def write_replay_video(
    samples: Iterator[tuple[str, Sample]], rig: Rig, out: Path, recording: Recording
) -> Counter[str]:
    """Return how many samples each sensor gave."""
    first = next(samples, None)  # Most that can go wrong does so here, and spares an older film.
    if first is None:
        raise InputError(f"{recording.path} ends before its first sample, so there is nothing to replay.")
    counts, unfilmed = Counter[str](), set[str]()
    batch: dict[str, Frame | Scan] = {}  # Those of the latest instant.
    episode, start_s, now_s = None, 0.0, 0.0
    with (
        VideoWriter(rig, out) as video,
        Progress(console=messages, transient=True, disable=not messages.is_terminal) as bar,
    ):
        task = bar.add_task("Replaying", total=1)
        for name, sample in itertools.chain([first], samples):
            counts[name] += 1
            if not isinstance(sample, Frame | Scan):
                continue
            if not _has_tiles(rig, name, sample):
                if name not in unfilmed:
                    warn(f"The film shows the recording's first rig, so not {name!r} as it was later.")
                unfilmed.add(name)
                continue
            if episode not in (None, sample.stamp.episode):
                start_s = now_s + 1 / FRAMES_PER_S_MAX
            episode, time_s = sample.stamp.episode, start_s + sample.stamp.time_ns / 1e9
            if time_s > now_s:
                video.show(batch, now_s)
                bar.update(task, completed=recording.fraction_read)
                batch, now_s = {}, time_s
            batch[name] = sample
        video.show(batch, now_s)
    return counts


def _has_tiles(rig: Rig, name: str, sample: Frame | Scan) -> bool:
    if isinstance(sample, Scan):
        return name in rig.lidars
    return name in rig.cameras and all(
        getattr(sample, each) is not None for each in rig.cameras[name].outputs
    )
