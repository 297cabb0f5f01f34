import numpy as np

from tickcam.render.kernels import jit, simd
from tickcam.render.kernels.jit import inline, kernel
from tickcam.render.kernels.threads import next_task, run_tasks

LANES = 8


@inline
def twice_and_sign(x):
    return x * 2, x < 0


@kernel
def mixed_arithmetic(counter, values, table, out, masks):
    while True:
        task = next_task(counter)
        if task >= len(masks):
            break
        x = simd.load(values, task * LANES, LANES)
        y, negative = twice_and_sign(x)
        y += simd.where(negative & ~(x < -3.0), simd.sqrt(abs(x)), 1.5) / simd.maximum(-x, 1)
        whole = simd.to_int(simd.floor(x)) & 3
        y -= simd.to_float(simd.gather(table, whole) + (simd.arange(LANES) << 1))
        y *= simd.as_float(simd.as_int(simd.full(1.0, LANES)) + (1 << 23))
        simd.store(out, task * LANES, y + simd.lane(x, 2))
        masks[task] = simd.lowest_bit(simd.bitmask(negative) | 256)


def test_vectors_on_threads_agree_with_numpy():
    x = np.random.default_rng(0).normal(0, 4, (500, LANES)).astype(np.float32)
    table = np.array([200, 3, 5, 7], np.uint8)
    out = np.zeros_like(x)
    masks = np.zeros(len(x), np.int64)
    run_tasks(mixed_arithmetic, x, table, out, masks)
    expected = 2 * x + np.where((x < 0) & (x >= -3), np.sqrt(abs(x)), 1.5) / np.maximum(-x, 1)
    expected = 2 * (expected - table[np.floor(x).astype(int) & 3] - 2 * np.arange(LANES)) + x[:, 2:3]
    np.testing.assert_allclose(out, expected, atol=1e-4)
    np.testing.assert_array_equal(masks, np.argmax(np.column_stack([x < 0, np.ones(len(x))]), axis=1))


def test_a_damaged_or_unwritable_cache_only_costs_a_compilation(tmp_path, monkeypatch):
    def compiled_afresh():
        function = kernel(lambda x: x + 1)
        assert function(1) == 2
        return not function.stats.cache_hits

    monkeypatch.setattr(jit, "cache_dir", lambda: tmp_path)
    assert [compiled_afresh(), compiled_afresh()] == [True, False]
    for suffix in ("nbc", "nbi"):
        next(tmp_path.rglob(f"*.{suffix}")).write_bytes(b"cut")
        assert [compiled_afresh(), compiled_afresh()] == [True, False]
    monkeypatch.setattr("os.replace", lambda *_: open("/dev/full", "wb", buffering=0).write(b"x"))  # noqa: SIM115
    next(tmp_path.rglob("*.nbc")).unlink()
    assert [compiled_afresh(), compiled_afresh()] == [True, True]
