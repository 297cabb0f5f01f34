# The UFACTORY xArm7, for ufactory_xarm7 of MuJoCo Menagerie. The mount follows DimOS's hand-eye calibration.
version: 1
cameras:
  # The colour lens of a RealSense D435 beside the gripper: 69.4 by 42.5 degrees. It is 15 mm left of the
  # calibrated camera_link, the depth imager, which is at (0.06693724, -0.0309563, 0.00691482).
  wrist:
    body: link7
    pos: [0.06727435, -0.04595212, 0.00680618]
    quat_wxyz: [-0.0105218, 0.70513398, 0.00535696, 0.70897578]
    intrinsics: {width: 848, height: 480, fx: 612.33, fy: 617.16, cx: 423.5, cy: 239.5}
    rate_hz: 15
