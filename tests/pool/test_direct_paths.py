"""Samples bypass the pool's router, as the kernel's interface counters show, and outlast a path's end."""

import json
import subprocess
import sys
import threading
import time
from contextlib import ExitStack, contextmanager
from unittest import mock

import numpy as np
import pytest

import tickcam
from tests.support.networks import lan
from tests.support.sims import camera, eventually, fingerprint, load, pinhole, process, remote_worker, rig
from tickcam.pool.client import RenderClient

ROWS = 240
RGB_BYTES = ROWS * 160 * 120 * 3  # With depth, a batch would take 7 / 3 of this.
CHUNKS_BEFORE_FAULT = 9  # More than are in flight with two workers, so some have been answered.
# The router finds a silent worker by its lease, which is 10 s by default.
SHORT_LEASE = {"transport": {"link": {"tx": {"lease": 3000}}}}

HOST = """
import sys, tickcam
pool = tickcam.Pool.local(int(sys.argv[2]), listen=sys.argv[1])
sys.stdin.read()
"""
GUEST = "import sys; from tests.pool.test_direct_paths import serve_batches; serve_batches(*sys.argv[1:])"


def open_batch(pool):
    noisy = camera(intrinsics=pinhole(160, 120), outputs="rgb", noise=True)
    return tickcam.Batch(load()[0], rig(front=noisy), workers=pool)


def render(batch):
    return fingerprint(batch.render(np.random.default_rng(0).uniform(0, 1, (ROWS, 2)), seed=0)["front"])[1]


def serve_batches(endpoint, listen):
    """A guest's program. Each line of its input asks for a batch, and names a command to run midway."""
    futures = []
    submit = RenderClient.submit

    def submit_then_fault(client, chunk):
        futures.extend(chunk)
        submit(client, chunk)
        if fault and len(futures) == CHUNKS_BEFORE_FAULT:
            subprocess.run(fault.split(), check=True)

    pool = tickcam.Pool.connect(endpoint, listen=listen or None, timeout_s=120)
    eventually(lambda: len(pool._dispatcher.workers) == 2, 120)
    with open_batch(pool) as batch, mock.patch.object(RenderClient, "submit", submit_then_fault):
        # Chunks of 8 rows, so that most of a batch comes after its fault.
        batch._engine._chunk_rows = lambda *_: 8
        print("ready", flush=True)
        for line in sys.stdin:
            fault = line.strip()
            futures.clear()
            digest = render(batch)
            results = [future.result() for future in futures]
            workers = len({result.ready.worker for result in results})
            print(json.dumps([digest, workers, sum(result.retries for result in results)]), flush=True)


@contextmanager
def guest(host, endpoint, listen=""):
    """Yield a function that renders a batch, and returns its digest, how many workers drew it and retries."""
    with process("-c", GUEST, endpoint, listen, prefix=host.prefix) as child:
        deadline = threading.Timer(240, child.kill)

        def ask(fault=""):
            print(fault, file=child.stdin, flush=True)
            return json.loads(child.stdout.readline() or pytest.fail(child.stderr.read()))

        deadline.start()
        try:
            assert child.stdout.readline() == "ready\n", child.stderr.read()
            yield ask
        finally:
            deadline.cancel()


def measured(work, *hosts, interface="wire"):
    """Return the result of some work, and what each host received and sent meanwhile, in batches' worth."""
    before = [host.traffic(interface) for host in hosts]
    result = work()
    return result, np.subtract([host.traffic(interface) for host in hosts], before) / RGB_BYTES


@pytest.fixture(scope="module")
def expected(pool):
    with open_batch(pool) as batch:
        return render(batch)


def test_on_one_host_a_guests_samples_cross_no_interface(expected):
    endpoint = "tcp/127.0.0.1:7447"
    with (
        lan("only") as (host,),
        process("-c", HOST, endpoint, 1, prefix=host.prefix),
        remote_worker(endpoint, prefix=host.prefix) as worker,
        guest(host, endpoint) as ask,
    ):
        answer, loopback = measured(ask, host, interface="lo")
        assert answer == [expected, 2, 0] and loopback.max() < 0.001
        digest, _, retries = ask(f"kill -KILL {worker.pid}")
        assert digest == expected and retries > 0


def test_between_hosts_a_batch_bypasses_the_router_and_outlasts_a_firewall_and_a_cut(expected, tmp_path):
    config = tmp_path / "zenoh.json5"
    config.write_text(json.dumps(SHORT_LEASE))
    with lan("router", "physics", "one", "two") as (router, physics, one, two), ExitStack() as stack:
        endpoint = f"tcp/{router.address}:7447"
        stack.enter_context(process("-c", HOST, endpoint, 0, prefix=router.prefix))
        for host in (one, two):
            stack.enter_context(remote_worker(endpoint, "--zenoh-config", config, prefix=host.prefix))
        ask = stack.enter_context(guest(physics, endpoint, "tcp/0.0.0.0:0"))

        def is_direct():
            answer, (at_router, at_physics, *at_workers) = measured(ask, router, physics, one, two)
            assert answer[0] == expected
            assert 1 < at_physics[0] < 1.2, "the one output that was asked for arrives, once"
            return at_router.max() < 0.001 and min(sent for _, sent in at_workers) > 0.1

        eventually(is_direct)

        # A firewall comes up between the guest and one worker's host. That worker goes on, by the router.
        physics.set_isolated("on")
        firewall = f"ip -n {one.switch} link set dev one type bridge_slave isolated on"
        digest, _, retries = ask(firewall)
        assert digest == expected and retries > 0
        answer, (at_router, at_one) = measured(ask, router, one)
        assert answer == [expected, 2, 0] and at_router[0] > 0.9 * at_one[1] > 0.09

        one.set_isolated("off")
        eventually(lambda: time.sleep(0.5) or is_direct())

        (digest, _, retries), (at_router, at_two) = measured(
            lambda: ask(f"ip -n {two.switch} link set dev two down"), router, two
        )
        assert digest == expected and retries > 0 and at_router.max() < 0.01 and 0 < at_two[1] < 0.5
        assert ask() == [expected, 1, 0]
