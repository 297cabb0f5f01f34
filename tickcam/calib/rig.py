"""The sensors of a robot, by name."""

import os
from collections.abc import Mapping

from msgspec import Struct
from msgspec.structs import force_setattr

from tickcam.calib import fields
from tickcam.calib.camera import Camera, optics_of
from tickcam.calib.imu import Imu
from tickcam.calib.lidar import Lidar
from tickcam.calib.presets import rig_path
from tickcam.calib.rigfile import read_record
from tickcam.errors import InputError

SENSORS_MAX = 1024
NAME_LENGTH_MAX = 200


class Rig(Struct, frozen=True, kw_only=True):
    """Sensors by name. No two share a name, since samples come back in one dictionary."""

    cameras: dict[str, Camera] = {}
    lidars: dict[str, Lidar] = {}
    imus: dict[str, Imu] = {}

    def __post_init__(self) -> None:
        names: set[str] = set()
        for field, kind in (("cameras", Camera), ("lidars", Lidar), ("imus", Imu)):
            sensors = getattr(self, field)
            if not isinstance(sensors, Mapping) or not all(isinstance(s, kind) for s in sensors.values()):
                raise fields.refusal(self, field, f"a dictionary of tickcam.{kind.__name__} by name")
            force_setattr(self, field, dict(sensors))
            for name in sensors:
                if not (isinstance(name, str) and 0 < len(name) <= NAME_LENGTH_MAX):
                    raise InputError(f"Rig: a name is text of 1 to {NAME_LENGTH_MAX} letters, not {name!r}.")
                if name in names:
                    raise InputError(f"Rig: two sensors are named {name!r}; rename one.")
                names.add(name)
        if len(names) > SENSORS_MAX:
            raise InputError(f"Rig: {len(names)} sensors is past the limit of {SENSORS_MAX}.")
        # A file's camera is picked by name, so this is the first place that can find a mistake in it.
        for name, camera in self.cameras.items():
            if camera.calibration is not None:
                optics_of(name, camera)

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> "Rig":
        """Read a rig from a YAML or JSON file with the same fields, or take a preset by its name."""
        if not isinstance(path, str | os.PathLike):
            raise InputError(f"Rig.load takes the path of a rig file or the name of a preset, not {path!r}.")
        return read_record(rig_path(path), cls)


def sensors_of(rig: Rig) -> dict[str, Camera | Lidar | Imu]:
    return {**rig.cameras, **rig.lidars, **rig.imus}
