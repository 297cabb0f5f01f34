"""What `go2_kitchen.py` and `xarm7_lab.py` share: two 640x480 frames and a scan as one picture."""

import numpy as np
from PIL import Image, ImageDraw


def write_picture(path, upper, lower, scan, pixels_per_m):
    """Beside `upper` goes its depth, which fades to black at 5 m. Beside `lower`, the scan from above."""
    depth = np.dstack([255 * (1 - upper.depth.clip(0, 5) / 5)] * 3).astype(np.uint8)
    plan = Image.new("RGB", (640, 480))
    draw = ImageDraw.Draw(plan)
    for forward, left, _ in scan.points * pixels_per_m:
        u, v = round(320 - left), round(240 - forward)
        draw.ellipse((u - 1, v - 1, u + 1, v + 1), (90, 220, 255))
    picture = np.vstack([np.hstack([upper.rgb, depth]), np.hstack([lower.rgb, plan])])
    Image.fromarray(picture).save(path, "PNG")
    print(f"Wrote {path}")
