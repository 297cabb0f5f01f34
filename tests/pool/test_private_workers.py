"""The workers of a plain `attach` are out of reach of the machine's other users."""

import gc
import socket

import psutil

import tickcam
from tests.support.cards import write_card
from tests.support.sims import eventually, load, process, rig

PROGRAM = """
import sys, tickcam
from tests.support.sims import camera, load, pinhole, rig

large = rig(front=camera(intrinsics=pinhole(320, 240)))
sensors = tickcam.attach(*load(), large, scene=sys.argv[1], workers=2)
print(sensors.reset()["front"].rgb.shape, flush=True)
input()
"""


def test_no_process_has_a_port_a_named_socket_named_shared_memory_or_zenoh(tmp_path):
    with process("-c", PROGRAM, write_card(tmp_path / "card.ply", (1, 1, 0))) as child:
        assert child.stdout.readline() == "(240, 320, 3)\n", child.stderr.read()
        parent = psutil.Process(child.pid)
        processes = [parent, *parent.children(recursive=True)]
        sockets = [each for one in processes for each in one.net_connections("all")]
        maps = [each for one in processes for each in one.memory_maps(grouped=False)]
    assert len(processes) == 3
    assert [(each.family, each.laddr, each.raddr) for each in sockets] == [(socket.AF_UNIX, "", "")] * 4
    shared = {each.path.removesuffix(" (deleted)") for each in maps if each.perms == "rw-s"}
    assert shared == {"/memfd:tickcam-samples"}
    assert not [each.path for each in maps if "/zenoh/" in each.path]


def test_a_daemon_with_its_standard_streams_closed_can_start_workers():
    program = "import os, tickcam; from tests.support.sims import load, rig; os.closerange(0, 3); "
    program += "tickcam.attach(*load(), rig()).reset(); os._exit(42)"
    with process("-c", program) as child:
        assert child.wait(300) == 42


def test_a_killed_worker_is_replaced_and_closing_leaves_no_descriptor_open():
    this = psutil.Process()
    gc.collect()
    descriptors = this.num_fds()
    others = set(this.children())
    with tickcam.attach(*load(), rig()) as sensors:
        before = sensors.reset()["front"]
        (worker,) = set(this.children()) - others
        worker.kill()
        assert (sensors.capture()["front"].rgb == before.rgb).all()
    eventually(lambda: this.num_fds() <= descriptors)
