"""Drives a hosted robot across a hall. A crate appears in its way, and it replans from its lidar."""

import argparse
import sys

import numpy as np
from PIL import Image, ImageDraw, ImageOps
from scipy import ndimage, sparse

import tickcam

GOAL, SPEED = np.array([4.0, 0.0]), 1.0
CORNER, CELL_M, CELLS, CLEARANCE_M = np.array([-1.2, -2.2]), 0.1, (64, 44), 0.4
CRATE = tickcam.Obstacle(name="crate", pos=(2.4, 0.1, 0.3), size=(0.2, 0.6, 0.3))


def cells_of(xy):
    return tuple(np.clip((xy - CORNER) // CELL_M, 0, np.subtract(CELLS, 1)).astype(int).T)


def hits_of(scan, times_s, track):
    """Place each return by where the robot was when it fired, and leave out the floor."""
    fired_s = scan.start_time_ns / 1e9 + scan.time_s
    origins = np.stack([np.interp(fired_s, times_s, axis) for axis in np.transpose(track)], axis=1)
    return (origins + scan.points[:, :2])[scan.points[:, 2] > -0.2]


def plan(occupied, start):
    """Return the cheapest path to the goal. A step costs its length, and far more near an obstacle."""
    cost = 1 + 100 * (ndimage.distance_transform_edt(~occupied) * CELL_M < CLEARANCE_M)
    xy = np.argwhere(np.ones(CELLS))
    moves = sparse.diags([1.0] * 4, [1, CELLS[1] - 1, CELLS[1], CELLS[1] + 1], shape=(len(xy),) * 2).tocoo()
    moves.data = np.linalg.norm(xy[moves.row] - xy[moves.col], axis=1) * cost.ravel()[moves.col]
    goal, here = (np.ravel_multi_index(cells_of(each), CELLS) for each in (GOAL, start))
    towards = sparse.csgraph.dijkstra(moves, directed=False, indices=goal, return_predecessors=True)[1]
    path = [here]
    while path[-1] != goal:
        path.append(towards[path[-1]])
    return CORNER + (xy[path] + 0.5) * CELL_M


def drive(sim, channel, blind=False):
    """Return the robot's track, its map, and whether it touched the crate."""
    occupied, times_s, track, seen, touched = np.zeros(CELLS, bool), [], [], None, False
    for observation in channel:
        here = observation.qpos
        times_s.append(observation.time_ns / 1e9)
        track.append(here)
        # The scenario and its evaluator.
        truth = sim.truth()
        touched |= ("robot", "crate") in truth.contacts
        if times_s[-1] >= 1 and "crate" not in truth.T_world_body:
            sim.add_obstacle(CRATE)
        if np.linalg.norm(here - GOAL) < 0.1 or times_s[-1] > 8:
            break
        # The policy.
        if (scan := sim.latest("top")["top"]).stamp != seen:
            occupied[cells_of(hits_of(scan, times_s, track))] = not blind
            seen, path = scan.stamp, plan(occupied, here)
        heading = path[:4][-1] - here
        channel.act(SPEED * heading / max(np.linalg.norm(heading), 0.1))
    return np.array(track), occupied, touched


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("endpoint", help="as given to --serve")
    parser.add_argument("channel", help="as given to --control")
    parser.add_argument("--blind", action="store_true", help="ignore the lidar")
    parser.add_argument("--out", default="replan.png")
    arguments = parser.parse_args()
    with tickcam.SimClient(arguments.endpoint) as sim, tickcam.ControlChannel(arguments.channel) as channel:
        track, occupied, touched = drive(sim, channel, arguments.blind)
        miss_m = np.linalg.norm(sim.truth().T_world_body["robot"][:2, 3] - GOAL)
        sim.stop()
    cells = np.where(occupied.T, 0, 255).astype(np.uint8)
    picture = Image.fromarray(cells.repeat(10, axis=0).repeat(10, axis=1)).convert("RGB")
    pixels = (track - CORNER) / CELL_M * 10
    ImageDraw.Draw(picture).line(pixels.ravel().tolist(), (50, 100, 230), 3)
    ImageOps.flip(picture).save(arguments.out)
    print(f"Ended {miss_m:.2f} m from the goal, and {'hit' if touched else 'never touched'} the crate.")
    sys.exit(int(touched or miss_m > 0.1))
