"""The Zenoh keys, liveliness tokens and attachments of rmw_zenoh and of zenoh-bridge-ros2dds."""

import struct
import time
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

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


class RosSubscription(NamedTuple):
    key: str
    type_name: str | None  # None where the key does not tell it.
    token: str | None


class RmwZenohKeys:
    def __init__(self, session_id: str, domain_id: int, namespace: str, *, hashes: bool) -> None:
        self._domain_id = domain_id
        self._hashes = hashes
        self._entities = 0
        self._prefix = f"@ros2_lv/{domain_id}/{session_id}/0"
        self._node = f"%/{namespace.replace('/', '%') or '%'}/{NODE}"  # The enclave comes first.
        self.tokens = [f"{self._prefix}/0/NN/{self._node}"]

    def publisher(self, topic: str, type_name: str, latched: bool) -> RosPublisher:
        # Reliable, which matches every subscriber; transient local or volatile; keep the last 1 or 10.
        qos = "1:1:1,1:,:,:,," if latched else "1:2:1,10:,:,:,,"
        token = self._new_token("MP", topic, type_name, qos)
        gid = xxhash.xxh3_128_intdigest(token.encode()).to_bytes(16, "little")
        return RosPublisher(f"{self._domain_id}{topic}/{self._type_and_hash(type_name)}", token, gid)

    def subscriptions(self, topic: str, type_names: Iterable[str]) -> list[RosSubscription]:
        """Each is best effort, which matches every publisher, and takes any distribution's type hash."""
        return [
            RosSubscription(
                key=f"{self._domain_id}{topic}/{_dds_type(type_name)}/*",
                type_name=type_name,
                token=self._new_token("MS", topic, type_name, "2:2:1,10:,:,:,,"),
            )
            for type_name in type_names
        ]

    def _type_and_hash(self, type_name: str) -> str:
        return f"{_dds_type(type_name)}/{cdr.type_hash(type_name) if self._hashes else _HUMBLE_HASH}"

    def _new_token(self, role: str, topic: str, type_name: str, qos: str) -> str:
        self._entities += 1
        entity = f"{self._prefix}/{self._entities}/{role}/{self._node}"
        return f"{entity}/{topic.replace('/', '%')}/{self._type_and_hash(type_name)}/{qos}"


def _dds_type(type_name: str) -> str:
    package, _, name = type_name.split("/")
    return f"{package}::msg::dds_::{name}_"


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

    def subscriptions(self, topic: str, type_names: Iterable[str]) -> list[RosSubscription]:
        """One key serves every type. It has no token, which would fix the topic's type."""
        return [RosSubscription(topic.removeprefix("/"), None, None)]
