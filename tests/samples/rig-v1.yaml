# Every field of version 1 of the rig file. This file must open unchanged in every later release.
version: 1
cameras:
  front:
    body: cart
    pos: [0.1, 0, 0.04]
    rpy_deg: [0, 10, 0]
    intrinsics: {width: 64, height: 48, fx: 46.5, fy: 47, cx: 31.5, cy: 23.25, model: pinhole, distortion: []}
    size: [32, 24]
    rate_hz: 25
    outputs: [rgb, depth, range]
    near_m: 0.1
    far_m: 20
    latency_s: 0.02
  wrist:
    site: mast
    quat_wxyz: [0.5, -0.5, 0.5, -0.5]
    axes: optical
    intrinsics: {width: 32, height: 24, fx: 24, fy: 24, cx: 15.5, cy: 11.5}
    rate_hz: null
  own:
    mjcf: eye
lidars:
  top:
    pos: [0, 0, 2]
    look_at: [1, 0, 1.5]
    preset: velodyne-vlp16
    rate_hz: 20
    near_m: 0.2
    far_m: 50
    latency_s: 0.01
