"""Runs the real barrier against simulated workers, on a fake clock and a network that one seed misbehaves."""

import heapq
import itertools
import random

from tickcam.sync.messages import CaptureId, RendererIdentity, WorkerStatus, checksum, ready_for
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


def picture(id, kind, hardware):
    """The bytes that a capture should have. They name it, so that any mix-up shows."""
    return f"{kind} {id!r} on {hardware}".encode()


class FakeWorker:
    def __init__(self, world, name):
        self.world, self.name, self.hardware = world, name, world.random.choice("ab")
        self.queue, self.busy_since = [], None
        self.alive, self.frozen_until = True, 0.0

    def when_running(self, action, *args):
        if self.alive and self.world.now < self.frozen_until:
            self.world.at(self.frozen_until, self.when_running, action, *args)
        elif self.alive:
            action(*args)

    def on_frame(self, request):
        if request not in self.queue:
            self.queue.append(request)
            self.start()

    def on_probe(self, id):
        phase, since = ("idle", self.world.now) if self.busy_since is None else ("rendering", self.busy_since)
        held, phase_ns = any(request.id == id for request in self.queue), int((self.world.now - since) * 1e9)
        status = WorkerStatus(worker=self.name, capture=id, held=held, phase=phase, phase_ns=phase_ns)
        self.world.send(self.world.tell, self.world.barrier.status_arrived, status)

    def start(self):
        if self.queue and self.busy_since is None:
            self.busy_since = self.world.now
            self.world.at(
                self.world.now + self.world.random.uniform(0.001, 0.05), self.when_running, self.finish
            )

    def finish(self):
        world, request = self.world, self.queue.pop(0)
        id, sums = request.id, {}
        for kind in ("sample", "truth")[: 1 + request.truth]:
            payload = picture(id, kind, self.hardware)
            sums[kind] = checksum(payload)
            if world.happens(world.damage):
                payload = payload[:-3]
            world.send(world.tell, world.barrier.part_arrived, id, kind, checksum(payload), payload)
        ready = ready_for(
            id,
            worker=self.name,
            renderer=RENDERER,
            checksum=sums["sample"],
            truth_checksum=sums.get("truth"),
        )
        world.send(world.tell, world.barrier.ready_arrived, ready)
        self.busy_since = None
        self.start()


class FaultyWorld:
    def __init__(self, seed, barrier=None):
        self.random, self.barrier = random.Random(seed), barrier or Scheduler()
        self.loss, self.duplication, self.damage, self.lateness = (
            self.random.uniform(0, 0.25) for _ in range(4)
        )
        self.crashes, self.freezes, self.resets = (self.random.uniform(0, 0.1) for _ in range(3))
        self.faulty, self.now, self.events, self.order = True, 0.0, [], itertools.count()
        self.workers, self.runs = {}, {run: [0, 0] for run in ("left", "right")}  # Episode and tick.
        self.open, self.delivered, self.failed, self.cancelled = {}, set(), set(), set()
        for _ in range(self.random.randint(1, 3)):
            self.at(self.random.uniform(0, 0.3), self.hire)
        self.at(0, self.tend)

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

    def tend(self):
        self.tell(self.barrier.time_passed)
        self.at(self.now + 0.05, self.tend)

    def hire(self):
        worker = FakeWorker(self, f"w{len(self.workers)}")
        self.workers[worker.name] = worker
        self.tell(self.barrier.worker_joined, worker.name, self.random.randint(1, 3))

    def kill(self, worker):
        if worker.alive:
            worker.alive = False
            self.at(
                self.now + self.random.uniform(0, 0.2),
                self.tell,
                self.barrier.worker_left,
                worker.name,
                "died",
            )
            self.at(self.now + self.random.uniform(0.1, 1), self.hire)

    def tell(self, event, *args):
        for action in event(*args, self.now):
            match action:
                case SendFrame(name, request):
                    self.send(self.workers[name].when_running, self.workers[name].on_frame, request)
                case SendProbe(name, id):
                    self.send(self.workers[name].when_running, self.workers[name].on_probe, id)
                case EvictWorker(name, _) if self.random.random() < 0.5:  # Else it is remote, and stays.
                    self.kill(self.workers[name])
                case CaptureResult(id, sample, truth, ready, _):
                    assert id in self.open, f"{id} was delivered twice, or after it was cancelled"
                    hardware = self.workers[ready.worker].hardware
                    assert sample == picture(id, "sample", hardware), f"{id} got {sample}"
                    assert truth == (picture(id, "truth", hardware) if self.open.pop(id).truth else None)
                    self.delivered.add(id)
                case CaptureFailure(id, reason):
                    assert self.open.pop(id) and "worker" in reason
                    self.failed.add(id)

    def step(self):
        """Advance one simulation by a tick, or reset it, with whatever mishaps the seed holds."""
        run = self.random.choice(list(self.runs))
        if self.happens(self.resets):
            for id in [id for id in self.open if id.run_id == run]:
                self.barrier.cancel(self.open.pop(id).id)
                self.cancelled.add(id)
            self.runs[run] = [self.runs[run][0] + 1, 0]
        episode, tick = self.runs[run]
        self.runs[run][1] += 1
        for sensor in ("camera", "lidar")[: 1 + (tick % 3 == 0)]:
            id = CaptureId(run_id=run, episode=episode, tick=tick, sensor=sensor, sequence=tick)
            self.open[id] = CaptureRequest(id, b"", sensor == "lidar", TIMEOUT_S)
            self.tell(self.barrier.submit, self.open[id])
        if alive := [worker for worker in self.workers.values() if worker.alive]:
            if self.happens(self.crashes):
                self.kill(self.random.choice(alive))
            if self.happens(self.freezes):
                self.random.choice(alive).frozen_until = self.now + self.random.uniform(0, 3 * TIMEOUT_S)
        self.run_for(self.random.uniform(0, 0.4))


def survive(seed, barrier=None):
    """Safety is asserted on every action. Then the network heals, and every capture must get through."""
    world = FaultyWorld(seed, barrier)
    for _ in range(60):
        world.step()
    world.faulty = False
    world.run_for(30)
    assert not world.open, "a capture neither arrived nor failed"
    failed_before = len(world.failed)
    for _ in range(10):
        world.step()
    world.run_for(2)
    assert not world.open and len(world.failed) == failed_before, "no progress on a healthy network"
    return world
