"""The Zenoh keys, liveliness tokens and attachments of rmw_zenoh and of zenoh-bridge-ros2dds."""

import struct
import time
from dataclasses import dataclass

import xxhash

from tickcam.bridges.ros import cdr

NODE = "tickcam"
_HUMBLE_HASH = "TypeHashNotSupported"


@dataclass
class RosPublisher:
    key: str
    token: str
    gid: bytes | None = None
    sequence: int = 0

    def next_attachment(self) -> bytes | None:
        """Return the sequence number, wall-clock time and GID, without which rmw_zenoh drops a message."""
        self.sequence += 1
        return self.gid and struct.pack("<qqB", self.sequence, time.time_ns(), len(self.gid)) + self.gid


class RmwZenohKeys:
    def __init__(self, session_id: str, domain_id: int, namespace: str, *, hashes: bool) -> None:
        self._domain_id = domain_id
        self._hashes = hashes
        self._entities = 0
        self._prefix = f"@ros2_lv/{domain_id}/{session_id}/0"
        self._node = f"%/{namespace.replace('/', '%') or '%'}/{NODE}"  # The enclave comes first.
        self.tokens = [f"{self._prefix}/0/NN/{self._node}"]

    def publisher(self, topic: str, type_name: str, latched: bool) -> RosPublisher:
        package, _, name = type_name.split("/")
        kind = f"{package}::msg::dds_::{name}_/{cdr.type_hash(type_name) if self._hashes else _HUMBLE_HASH}"
        # Reliable, which matches every subscriber; transient local or volatile; keep the last 1 or 10.
        qos = "1:1:1,1:,:,:,," if latched else "1:2:1,10:,:,:,,"
        self._entities += 1
        token = f"{self._prefix}/{self._entities}/MP/{self._node}/{topic.replace('/', '%')}/{kind}/{qos}"
        gid = xxhash.xxh3_128_intdigest(token.encode()).to_bytes(16, "little")
        return RosPublisher(f"{self._domain_id}{topic}/{kind}", token, gid)


class Ros2ddsKeys:
    def __init__(self, session_id: str) -> None:
        self._prefix = f"@/{session_id}/@ros2_lv"
        self.tokens = list[str]()

    def publisher(self, topic: str, type_name: str, latched: bool) -> RosPublisher:
        key = topic.removeprefix("/")
        qos = ":1:1:0,1" if latched else ":1:0:0,10"  # The same as rmw_zenoh's, as DDS numbers them.
        return RosPublisher(
            key, f"{self._prefix}/MP/{key.replace('/', '§')}/{type_name.replace('/', '§')}/{qos}"
        )
