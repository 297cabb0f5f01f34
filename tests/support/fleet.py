"""Sixteen unlike simulations that share two splat files, run alone or together."""

import mujoco

import tickcam
from tests.support.cards import write_card
from tests.support.sims import camera, fingerprint, lidar, load, rig

COUNT = 16
STEPS = 60


def attach(n, folder, workers):
    model, data = load(qvel=(0.1 * n, n))
    model.geom("wall").rgba[1] = n % 4 / 4
    if not (path := folder / f"card{n % 2}.ply").exists():
        write_card(path, (n % 2, 1, 0))
    scene = tickcam.Scene(splats=[tickcam.Splat(path, pos=(2, -0.4, 1))])
    sensing = rig(front=camera(noise=True, rate_hz=100), top=lidar(rate_hz=50, latency_s=0.01))
    return model, data, tickcam.attach(model, data, sensing, scene=scene, workers=workers)


def prints(samples):
    return {name: fingerprint(sample) for name, sample in samples.items()}


def alone(n, folder):
    model, data, sensors = attach(n, folder, 0)
    with sensors:
        log = [prints(sensors.reset(seed=100 + n))]
        for _ in range(STEPS):
            mujoco.mj_step(model, data)
            log.append(prints(sensors.tick()))
        return [*log, prints(sensors.capture("front"))]


def together(folder, pool, at_step=lambda step: None):
    """Return each simulation's log, and how many samples had to be tried again."""
    fleet = [attach(n, folder, pool) for n in range(COUNT)]
    everyone = [sensors for *_, sensors in fleet]
    rounds = [tickcam.reset_all(everyone, seed=100)]
    for step in range(STEPS):
        for model, data, _ in fleet:
            mujoco.mj_step(model, data)
        at_step(step)
        rounds.append(tickcam.tick_all(everyone))
    rounds.append(tickcam.capture_all(everyone, "front"))
    retried = sum(stats.retried for sensors in everyone for stats in sensors.stats().values())
    for sensors in everyone:
        sensors.close()
    return [[prints(each[n]) for each in rounds] for n in range(COUNT)], retried
