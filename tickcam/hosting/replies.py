"""What a hosted simulation answers with."""

import dataclasses
from typing import Any, Literal

import numpy as np
from msgspec import Struct

from tickcam.calib.intrinsics import Intrinsics
from tickcam.runtime.samples import Frame, ImuReading, Sample, Scan, Stamp
from tickcam.scene.arrays import pack, unpack
from tickcam.sim.session import WorldTruth

_KINDS: dict[str, Any] = {"frame": Frame, "scan": Scan, "imu": ImuReading}


class PackedSample(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """It has no place for a sample's truth or context."""

    kind: Literal["frame", "scan", "imu"]
    stamp: Stamp
    arrays: bytes
    intrinsics: Intrinsics | None = None
    start_time_ns: int | None = None

    @classmethod
    def of(cls, sample: Sample) -> "PackedSample":
        kind: Any = next(name for name, each in _KINDS.items() if isinstance(sample, each))
        return cls(
            kind=kind,
            stamp=sample.stamp,
            arrays=pack(
                {k: v for k, v in vars(sample).items() if isinstance(v, np.ndarray) and k != "context"}
            ),
            intrinsics=getattr(sample, "intrinsics", None),
            start_time_ns=getattr(sample, "start_time_ns", None),
        )

    def opened(self) -> Sample:
        values: dict[str, Any] = {name: array.copy() for name, array in unpack(self.arrays).items()}
        values |= {"stamp": self.stamp, "intrinsics": self.intrinsics, "start_time_ns": self.start_time_ns}
        known = {field.name for field in dataclasses.fields(_KINDS[self.kind])}
        return _KINDS[self.kind](**{name: value for name, value in values.items() if name in known})


class ScenarioReply(Struct, frozen=True, kw_only=True, omit_defaults=True):
    episode: int
    tick: int
    time_ns: int
    paused: bool
    samples: dict[str, PackedSample]
    all_samples: list[tuple[str, PackedSample]] = []  # In place of `samples`, for a step that asks for it.
    steps_left: int = 0  # Not taken, because the reply was full.


class TruthReply(Struct, frozen=True, kw_only=True):
    episode: int
    tick: int
    time_ns: int
    T_world_body: dict[str, list[list[float]]]
    contacts: list[tuple[str, str]]

    @classmethod
    def of(cls, truth: WorldTruth) -> "TruthReply":
        return cls(
            episode=truth.episode,
            tick=truth.tick,
            time_ns=truth.time_ns,
            T_world_body={name: T.tolist() for name, T in truth.T_world_body.items()},
            contacts=sorted(truth.contacts),
        )

    def opened(self) -> WorldTruth:
        return WorldTruth(
            episode=self.episode,
            tick=self.tick,
            time_ns=self.time_ns,
            T_world_body={name: np.array(T) for name, T in self.T_world_body.items()},
            contacts=frozenset(self.contacts),
        )
