"""Runs the named benchmarks, or all, and prints one table. Exits with 1 if a target is missed."""

import importlib
import os
import sys

SUITES = ("splats", "meshes", "lidar", "startup", "barrier")


def main() -> int:
    names = sys.argv[1:] or SUITES
    if unknown := set(names) - set(SUITES):
        sys.exit(f"No benchmark is named {unknown.pop()!r}; choose from {', '.join(SUITES)}.")
    os.environ.setdefault("MUJOCO_GL", "egl")  # MuJoCo reads it on import.
    print("| Work | tickcam | Peer | Result | Target | Met |\n|---|---|---|---|---|---|")
    missed = False
    for name in names:
        for row in importlib.import_module(f"benchmarks.{name}").rows():
            print(row, flush=True)
            missed |= row.met is False
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
