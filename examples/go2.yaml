# Sensors for the Unitree Go2 of MuJoCo Menagerie. Mounts have x forward, y left and z up.
cameras:
  # Rides beside the robot, to show it in its scene.
  chase:
    body: base
    pos: [0.3, 1.08, 0.45]
    look_at: [0.04, 0, 0.17]
    intrinsics: {width: 640, height: 480, fx: 460, fy: 460, cx: 319.5, cy: 239.5}
  front:
    body: base
    pos: [0.34, 0, 0.04]
    rpy_deg: [0, -5, 0]
    outputs: [rgb]
    intrinsics: {width: 640, height: 480, fx: 380, fy: 380, cx: 319.5, cy: 239.5}
lidars:
  top:
    body: base
    pos: [0.2, 0, 0.15]
    preset: velodyne-vlp16
