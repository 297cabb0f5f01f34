"""Which DimOS port carries which stream."""

import re
from collections.abc import Iterable, Mapping

from tickcam.bridges.dimos import lcm
from tickcam.bridges.message_builder import JOINTS, ODOM, TF, MessageStream
from tickcam.bridges.names import UniqueNames, topic_token
from tickcam.bridges.options import check_distinct, check_known, mapping_of
from tickcam.errors import InputError

_PART = "[A-Za-z0-9_.-]+"
# By kind and output.
_NAMES = {
    ("tf", ""): "tf",
    ("odom", ""): "odometry",
    ("joint_states", ""): "joint_state",
    ("points", ""): "lidar",
    ("imu", ""): "imu",
    ("image", "rgb"): "color_image",
    ("image", "depth"): "depth_image",
    ("image", "range"): "range_image",
    ("camera_info", "rgb"): "camera_info",
    ("camera_info", "depth"): "depth_camera_info",
    ("camera_info", "range"): "range_camera_info",
}


class DimosPorts:
    """The first sensor to give an output has DimOS's own port for it. Any other has its name before that."""

    def __init__(self, domain: str, renames: Mapping[str, str | None] | None, more: Iterable[str]) -> None:
        if not (isinstance(domain, str) and re.fullmatch(f"({_PART})?", domain)):
            raise InputError(
                f"domain may have letters, digits, dots, hyphens and underscores, not {domain!r}."
            )
        self._prefix = f"dimos-domains/{domain}" if domain else "dimos"
        self._renames, self._more = mapping_of(renames, "ports"), list(more)
        for new in self._renames.values():
            if new is not None and not (isinstance(new, str) and re.fullmatch(f"{_PART}(/{_PART})*", new)):
                raise InputError(
                    f"ports: {new!r} is no port. Between slashes write letters, digits and any of . - _"
                )
        self._firsts: dict[str, str] = {}
        self._tokens, self._checked = UniqueNames(), False

    def set(self, streams: list[MessageStream]) -> None:
        """Take the streams of a new setting. A port passes to another sensor only if its own has gone."""
        present = {(_NAMES[each.kind, each.output], each.sensor) for each in streams}
        self._firsts = dict(pair for pair in self._firsts.items() if pair in present)
        known = [*self._more, *(port for each in (TF, ODOM, JOINTS, *streams) for port, _ in self.of(each))]
        if not self._checked:
            check_known(self._renames, dict.fromkeys(known), "ports")
        check_distinct(((port, new) for port in known if (new := self._renames.get(port, port))), "ports")
        self._checked = True

    def of(self, stream: MessageStream) -> list[tuple[str, str]]:
        """Return the stream's default ports, each with its type."""
        port = _NAMES[stream.kind, stream.output]
        if self._firsts.setdefault(port, stream.sensor) != stream.sensor:
            port = f"{self._tokens.of(stream.sensor, topic_token(stream.sensor))}/{port}"
        return [(port, lcm.TYPES[stream.kind]), *([("odom", lcm.POSE)] if stream == ODOM else [])]

    def key(self, default_port: str, type_name: str) -> str | None:
        """Return None for a port that is turned off."""
        port = self._renames.get(default_port, default_port)
        return port and f"{self._prefix}/{port}/{type_name}"
