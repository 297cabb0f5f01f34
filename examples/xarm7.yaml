# Sensors for the UFACTORY xArm7 of MuJoCo Menagerie. A mount with no body is fixed in the world.
cameras:
  table:
    pos: [0.8, 0.85, 0.6]
    look_at: [0.15, 0, 0.34]
    intrinsics: {width: 640, height: 480, fx: 500, fy: 500, cx: 319.5, cy: 239.5}
  # Beside the gripper, whose fingers point along the body's z axis.
  wrist:
    body: xarm_gripper_base_link
    pos: [-0.07, 0, 0.03]
    look_at: [0, 0, 0.4]
    near_m: 0.02
    outputs: [rgb]
    intrinsics: {width: 640, height: 480, fx: 380, fy: 380, cx: 319.5, cy: 239.5}
lidars:
  mast:
    pos: [-0.5, 0.3, 0.3]
    rpy_deg: [0, 0, 180]
    preset: velodyne-vlp16
