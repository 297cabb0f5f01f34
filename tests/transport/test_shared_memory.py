import os

import numpy as np
import pytest

import tickcam
from tests.support.sims import camera, fingerprint, load, pinhole, rig, run
from tickcam.errors import ProtocolError
from tickcam.scene.arrays import pack, packed_buffers
from tickcam.sync.messages import CaptureId, checksum
from tickcam.transport import keys
from tickcam.transport.shelf import Shelf, Shelved

CAPTURE = CaptureId(run_id="r", episode=0, tick=0, sensor="s", sequence=0)


@pytest.fixture
def ends():
    reader = Shelf.make()
    return Shelf(os.dup(reader.descriptor)), reader


def put(writer, value, count=20_000):
    arrays = {"ring": np.full(3, value, np.uint16), "depth": np.full((count, 2), value, np.float32)}
    slot, start, packed = writer.put(packed_buffers(arrays), unread_max=3)
    note = Shelved(worker="w", capture=CAPTURE, kind="sample", slot=slot, start=start, size=len(packed))
    return note, checksum(pack(arrays))


def test_what_is_unread_stays_whole_and_what_was_read_is_the_readers(ends):
    writer, reader = ends
    random, unread, taken = np.random.default_rng(0), [], []
    for value in range(200):
        unread.append((value, *put(writer, value, int(random.integers(9000, 9000 + 500 * (value + 1))))))
        while len(unread) > random.integers(3):
            value, note, wanted = unread.pop(0)
            found, arrays = reader.take(note)
            assert found == wanted
            taken.append((value, arrays))
    assert all((array == value).all() for value, arrays in taken for array in arrays.values())
    assert os.fstat(reader.descriptor).st_blocks * 512 < 6e6


def test_slots_that_nobody_reads_are_taken_back_and_the_checksum_tells(ends):
    writer, reader = ends
    notes = [put(writer, value) for value in range(4)]
    assert [reader.take(note)[0] == wanted for note, wanted in notes] == [False, True, True, True]
    with pytest.raises(ProtocolError):
        reader.take(Shelved(worker="w", capture=CAPTURE, kind="truth", slot=0, start=1 << 50, size=9))


def test_a_pools_own_runs_use_it_and_a_guest_gets_the_same_bytes_by_the_network(pool):
    def sent(workers):
        (model, data), kinds = load(), set()
        with tickcam.attach(
            model, data, rig(front=camera(intrinsics=pinhole(160, 120))), workers=workers, truth=True
        ) as sensors:
            undo = workers._link.subscribe(
                keys.inbox(sensors._channel.run_id), lambda key, *_: kinds.add(keys.kind_of(key))
            )
            frames = [sensors.reset(seed=0)["front"], *(each for *_, each in run(model, data, sensors, 100))]
            undo()
            assert sensors.stats()["front"].retried == 0 and frames[0].rgb.flags.writeable
        return kinds - {"status"}, [fingerprint(frame) for frame in frames]

    with tickcam.Pool.connect(pool.endpoint) as guest:
        own, theirs = sent(pool), sent(guest)
    assert (own[0], theirs[0]) == (set(), {"sample", "truth", "ready"}) and own[1] == theirs[1]
