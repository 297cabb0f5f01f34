"""What `go2_kitchen.py` and `xarm7_lab.py` share: two 640x480 frames and a scan as one picture."""

from pathlib import Path

import cv2
import numpy as np


def write_picture(path, upper, lower, scan, pixels_per_m):
    """Beside `upper` goes its depth, which fades to black at 5 m. Beside `lower`, the scan from above."""
    depth = np.dstack([255 * (1 - upper.depth.clip(0, 5) / 5)] * 3).astype(np.uint8)
    plan = np.zeros_like(depth)
    for forward, left, _ in scan.points * pixels_per_m:
        cv2.circle(plan, (round(320 - left), round(240 - forward)), 1, (90, 220, 255))
    picture = np.vstack([np.hstack([upper.rgb, depth]), np.hstack([lower.rgb, plan])])
    Path(path).write_bytes(cv2.imencode(".png", picture[..., ::-1])[1])
    print(f"Wrote {path}")
