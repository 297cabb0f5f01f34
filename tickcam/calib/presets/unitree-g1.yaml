# The Unitree G1, for unitree_g1 of MuJoCo Menagerie, whose torso_link is that of Unitree's rev 1.0 URDF.
version: 1
cameras:
  # The colour lens of the RealSense D435, 15 mm left of the URDF's d435_link: 69.4 by 42.5 degrees.
  head:
    body: torso_link
    pos: [0.0576235, 0.0325, 0.42987]
    rpy_deg: [0, 47.6, 0]
    intrinsics: {width: 848, height: 480, fx: 612.33, fy: 617.16, cx: 423.5, cy: 239.5}
lidars:
  # It hangs upside down in the head, which the URDF leaves out.
  lidar:
    body: torso_link
    pos: [0.0002835, 0.00003, 0.41618]
    rpy_deg: [180, 2.3, 0]
    preset: livox-mid360
imus:
  # Inside the Mid-360, at (0.011, 0.02329, -0.04412) in the lidar's frame.
  imu: {body: torso_link, pos: [0.0130453, -0.02326, 0.459823], rpy_deg: [180, 2.3, 0]}
