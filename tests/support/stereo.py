"""A stereo pair with distortion, turned a little, in the files of ROS and of OpenCV."""

import json

import cv2
import numpy as np
import yaml

SIZE = (320, 240)
K = {
    "left": np.array([[260.0, 0, 158], [0, 261, 122], [0, 0, 1]]),
    "right": np.array([[264.0, 0, 163], [0, 263, 117], [0, 0, 1]]),
}
D = {"left": np.array([-0.12, 0.03, 0.001, -0.002, 0]), "right": np.array([-0.1, 0.02, -0.001, 0.001, 0])}
R = cv2.Rodrigues(np.array([0.02, -0.04, 0.015]))[0]
T = np.array([-0.2, 0.004, -0.006])
T_LEFT_RIGHT = np.linalg.inv(np.block([[R, T[:, None]], [0, 0, 0, 1]]))


def opencv_rectification(rotation=R, offset=T):
    """Return the R and P of each side."""
    R1, R2, P1, P2, *_ = cv2.stereoRectify(
        K["left"], D["left"], K["right"], D["right"], SIZE, rotation, np.c_[offset]
    )
    return {"left": (R1, P1), "right": (R2, P2)}


def ros_files(folder, offset=T):
    """Write left.yaml and right.yaml, with the six decimals of ROS's calibrator."""
    paths = {}
    for side, (rotation, projection) in opencv_rectification(offset=offset).items():
        matrices = {"camera_matrix": K[side], "distortion_coefficients": D[side]}
        matrices |= {"rectification_matrix": rotation, "projection_matrix": projection}
        content = {"image_width": SIZE[0], "image_height": SIZE[1], "distortion_model": "plumb_bob"}
        content |= {key: {"data": each.round(6).ravel().tolist()} for key, each in matrices.items()}
        paths[side] = folder / f"{side}.yaml"
        paths[side].write_text(yaml.safe_dump(content))
    return paths


def opencv_file(folder, rotation=R, offset=T):
    matrices = {
        "K1": K["left"],
        "D1": D["left"],
        "K2": K["right"],
        "D2": D["right"],
        "R": rotation,
        "T": offset,
    }
    content = {"image_size": SIZE} | {key: np.asarray(each).tolist() for key, each in matrices.items()}
    path = folder / "pair.json"
    path.write_text(json.dumps(content))
    return {"left": path, "right": path}
