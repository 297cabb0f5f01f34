"""Runs the real scheduler against simulated workers, on a fake clock and network, with faults from a seed."""

import heapq
import itertools
import random

from tickcam.sync.messages import (
    Capture,
    RendererIdentity,
    WorkerStatus,
    WorldStateFrame,
    capture_id,
    checksum,
    ready_for,
)
from tickcam.sync.scheduler import (
    CaptureFailure,
    CaptureRequest,
    CaptureResult,
    EvictWorker,
    Scheduler,
    SendFrame,
    SendProbe,
)

RENDERER = RendererIdentity(name="fake", version="1", backends="", hardware="")
TIMEOUT_S = 2.0


def requests_for(run_id, episode, tick, sensors, timeout_s=TIMEOUT_S, environments=1):
    """Return the requests of one frame. Lidars ask for truth."""
    captures = tuple(Capture(sensor=name, sequence=tick, truth=name == "lidar") for name in sensors)
    frame = WorldStateFrame(
        run_id=run_id,
        episode=episode,
        tick=tick,
        time_ns=tick,
        scene_revision="0" * 64,
        poses=bytes(56 * environments),
        captures=captures,
        environments=environments,
    )
    return [CaptureRequest(capture_id(frame, capture), frame, capture, timeout_s) for capture in captures]


def expected_payload(id, kind, hardware):
    """The bytes that a capture should have. They name it, so that any mix-up shows."""
    return f"{kind} {id!r} on {hardware}".encode()


class FakeWorker:
    def __init__(self, simulator, name):
        self.simulator = simulator
        self.name = name
        self.hardware = simulator.random.choice("ab")
        self.queue = []
        self.busy_since = None
        self.alive = True
        self.frozen_until = 0.0

    def when_running(self, action, *args):
        if self.alive and self.simulator.now < self.frozen_until:
            self.simulator.at(self.frozen_until, self.when_running, action, *args)
        elif self.alive:
            action(*args)

    def on_frame(self, requests):
        self.queue += [request for request in requests if request not in self.queue]
        self.start()

    def on_probe(self, id):
        phase, since = (
            ("idle", self.simulator.now) if self.busy_since is None else ("rendering", self.busy_since)
        )
        held = any(request.id == id for request in self.queue)
        phase_ns = int((self.simulator.now - since) * 1e9)
        status = WorkerStatus(worker=self.name, capture=id, held=held, phase=phase, phase_ns=phase_ns)
        self.simulator.send(self.simulator.apply, self.simulator.scheduler.status_arrived, status)

    def start(self):
        if self.queue and self.busy_since is None:
            self.busy_since = self.simulator.now
            self.simulator.at(
                self.simulator.now + self.simulator.random.uniform(0.001, 0.05),
                self.when_running,
                self.finish,
            )

    def finish(self):
        simulator = self.simulator
        request = self.queue.pop(0)
        id = request.id
        sums = {}
        for kind in ("sample", "truth")[: 1 + request.capture.truth]:
            payload = expected_payload(id, kind, self.hardware)
            sums[kind] = checksum(payload)
            if simulator.happens(simulator.damage):
                payload = payload[:-3]
            simulator.send(
                simulator.apply, simulator.scheduler.payload_arrived, id, kind, checksum(payload), payload
            )
        ready = ready_for(
            id,
            worker=self.name,
            renderer=RENDERER,
            checksum=sums["sample"],
            truth_checksum=sums.get("truth"),
        )
        simulator.send(simulator.apply, simulator.scheduler.ready_arrived, ready)
        self.busy_since = None
        self.start()


class FaultSimulator:
    def __init__(self, seed, scheduler=None):
        self.random = random.Random(seed)
        self.scheduler = scheduler or Scheduler()
        self.loss, self.duplication, self.damage, self.lateness = (
            self.random.uniform(0, 0.25) for _ in range(4)
        )
        self.crashes, self.freezes, self.resets = (self.random.uniform(0, 0.1) for _ in range(3))
        self.faulty = True
        self.now = 0.0
        self.events = []
        self.order = itertools.count()
        self.workers = {}
        self.runs = {run: [0, 0] for run in ("left", "right")}  # Episode and tick.
        self.open = {}
        self.delivered = set()
        self.failed = set()
        self.cancelled = set()
        for _ in range(self.random.randint(1, 3)):
            self.at(self.random.uniform(0, 0.3), self.start_worker)
        self.at(0, self.poll)

    def happens(self, chance):
        return self.faulty and self.random.random() < chance

    def at(self, time, action, *args):
        heapq.heappush(self.events, (time, next(self.order), action, args))

    def send(self, action, *args):
        """Each copy has a delay of its own, so messages also overtake each other."""
        for _ in range((not self.happens(self.loss)) + self.happens(self.duplication)):
            delay = self.random.uniform(0, 1.5) if self.happens(self.lateness) else 0.0005
            self.at(self.now + delay, action, *args)

    def run_for(self, duration):
        end = self.now + duration
        while self.events[0][0] <= end:
            self.now, _, action, args = heapq.heappop(self.events)
            action(*args)
        self.now = end

    def poll(self):
        self.apply(self.scheduler.time_passed)
        self.at(self.now + 0.05, self.poll)

    def start_worker(self):
        worker = FakeWorker(self, f"w{len(self.workers)}")
        self.workers[worker.name] = worker
        window = self.random.randint(1, 3)
        batching = len(self.workers) % 2 == 1
        self.apply(self.scheduler.worker_joined, worker.name, window, batching)

    def kill(self, worker):
        if worker.alive:
            worker.alive = False
            self.at(
                self.now + self.random.uniform(0, 0.2),
                self.apply,
                self.scheduler.worker_left,
                worker.name,
                "died",
            )
            self.at(self.now + self.random.uniform(0.1, 1), self.start_worker)

    def apply(self, event, *args):
        for action in event(*args, self.now):
            match action:
                case SendFrame(name, requests):
                    self.send(self.workers[name].when_running, self.workers[name].on_frame, requests)
                case SendProbe(name, id):
                    self.send(self.workers[name].when_running, self.workers[name].on_probe, id)
                case EvictWorker(name, _) if self.random.random() < 0.5:  # Else it is remote, and stays.
                    self.kill(self.workers[name])
                case CaptureResult(id, sample, truth, ready, _):
                    assert id in self.open, f"{id} was delivered twice, or after it was cancelled"
                    hardware = self.workers[ready.worker].hardware
                    assert sample == expected_payload(id, "sample", hardware), f"{id} got {sample}"
                    assert truth == (
                        expected_payload(id, "truth", hardware) if self.open.pop(id).capture.truth else None
                    )
                    self.delivered.add(id)
                case CaptureFailure(id, reason):
                    assert self.open.pop(id) and "worker" in reason
                    self.failed.add(id)

    def step(self):
        """Advance one simulation by a tick, or reset it, with whatever faults the seed holds."""
        run = self.random.choice(list(self.runs))
        if self.happens(self.resets):
            for id in [id for id in self.open if id.run_id == run]:
                self.scheduler.cancel(self.open.pop(id).id)
                self.cancelled.add(id)
            self.runs[run] = [self.runs[run][0] + 1, 0]
        episode, tick = self.runs[run]
        self.runs[run][1] += 1
        requests = requests_for(run, episode, tick, ("camera", "lidar")[: 1 + (tick % 3 == 0)])
        self.open |= {request.id: request for request in requests}
        self.apply(self.scheduler.submit, requests)
        if alive := [worker for worker in self.workers.values() if worker.alive]:
            if self.happens(self.crashes):
                self.kill(self.random.choice(alive))
            if self.happens(self.freezes):
                self.random.choice(alive).frozen_until = self.now + self.random.uniform(0, 3 * TIMEOUT_S)
        self.run_for(self.random.uniform(0, 0.4))


def simulate(seed, scheduler=None):
    """Safety is asserted on every action. Then the network heals, and every capture must get through."""
    simulator = FaultSimulator(seed, scheduler)
    for _ in range(60):
        simulator.step()
    simulator.faulty = False
    simulator.run_for(30)
    assert not simulator.open, "a capture neither arrived nor failed"
    failed_before = len(simulator.failed)
    for _ in range(10):
        simulator.step()
    simulator.run_for(2)
    assert not simulator.open and len(simulator.failed) == failed_before, "no progress on a healthy network"
    return simulator
