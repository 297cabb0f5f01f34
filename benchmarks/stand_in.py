"""Workers that render nothing and answer each capture after 5 ms, all in one process so as to cost little."""

import heapq
import sys
import threading
import time

import numpy as np

from tickcam.scene.arrays import pack
from tickcam.sync import messages
from tickcam.transport.interface import inbox_pattern, message_key, message_kind, worker_token
from tickcam.transport.zenoh import ZenohTransport

SERVICE_S = 0.005
RENDERER = messages.RendererIdentity(name="stand-in", version="1", backends="none", hardware="none")


def main(endpoint: str, count: int, width: int, height: int) -> None:
    transport = ZenohTransport.connect(endpoint, timeout_s=30)
    sample = pack(
        {"rgb": np.zeros((height, width, 3), np.uint8), "depth": np.ones((height, width), np.float32)}
    )
    checksum = messages.checksum(sample)
    free_at = {}
    changed = threading.Condition()
    answers: list[tuple[float, str, messages.CaptureId]] = []

    def on_message(key: str, payload: bytes, _: bytes) -> None:
        if message_kind(key) == "frame":
            frame = messages.decode(payload, messages.WorldStateFrame)
            name = key.rpartition("/")[2]
            with changed:
                free_at[name] = max(free_at.get(name, 0), time.perf_counter()) + SERVICE_S
                heapq.heappush(answers, (free_at[name], name, messages.capture_id(frame, frame.captures[0])))
                changed.notify()

    info = messages.WorkerInfo(protocol=messages.PROTOCOL_VERSION, renderer=RENDERER)
    declared = []
    for name in (f"stand-in-{n}" for n in range(count)):
        declared += [
            transport.subscribe(inbox_pattern(name), on_message),
            transport.announce(worker_token(name, info)),
        ]
    print("ready", flush=True)
    while True:
        with changed:
            while not answers or answers[0][0] > time.perf_counter():
                changed.wait(answers[0][0] - time.perf_counter() if answers else 1)
            _, name, id = heapq.heappop(answers)
        transport.put(message_key("sample", id.run_id), sample, messages.encode(id))
        ready = messages.ready_for(id, worker=name, renderer=RENDERER, checksum=checksum)
        transport.put(message_key("ready", id.run_id), messages.encode(ready))


if __name__ == "__main__":
    main(sys.argv[1], *map(int, sys.argv[2:]))
