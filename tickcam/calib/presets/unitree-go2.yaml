# The Unitree Go2, for unitree_go2 of MuJoCo Menagerie. Mounts and the lens are those that DimOS publishes.
version: 1
cameras:
  front:
    body: base
    pos: [0.32715, -0.00003, 0.04297]
    intrinsics:
      width: 1280
      height: 720
      fx: 797.4756
      fy: 796.4872
      cx: 643.5352
      cy: 349.2784
      model: equidistant
      distortion: [-0.0730943, -0.0234114, -0.0069306, 0.0092387]
lidars:
  # On a bracket above the head, tipped towards the ground.
  lidar:
    body: base
    pos: [0.29515, -0.00003, 0.16297]
    rpy_deg: [0, 60, 0]
    preset: livox-mid360
imus:
  # Inside the Mid-360, at (0.011, 0.02329, -0.04412) in the lidar's frame.
  imu: {body: base, pos: [0.262441, 0.02326, 0.1313837], rpy_deg: [0, 60, 0]}
