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
    readout_s: 0.015
    exposure_ev: -0.5
    white_balance: [1.1, 1, 0.9]
    noise: {shot: 0.03, read: 0.001, depth_at_1m: 0.004, depth_step_m: 0.005, edge_holes: 0.25}
  wrist:
    site: mast
    quat_wxyz: [0.5, -0.5, 0.5, -0.5]
    axes: optical
    intrinsics: {width: 32, height: 24, fx: 24, fy: 24, cx: 15.5, cy: 11.5}
    rate_hz: null
  own:
    mjcf: eye
  right:
    calibration: calib/camchain.yaml
    calibration_camera: cam1
    noise: true
lidars:
  top:
    pos: [0, 0, 2]
    look_at: [1, 0, 1.5]
    preset: velodyne-vlp16
    rate_hz: 20
    near_m: 0.2
    far_m: 50
    latency_s: 0.01
    noise: {range_m: 0.03, dropout: 0.1}
  beams:
    calibration: beams.csv
    noise: false
  listed:
    pattern: pattern.csv
    points_per_s: 30
  even:
    pattern: {columns: 90, azimuth_span_deg: [-45, 45], rows: 4, elevation_span_deg: [-10, 10]}
  uneven:
    pattern: {elevations_deg: [-3, 0, 9]}
imus:
  chest:
    body: cart
    rate_hz: 400
    noise: {accel_density: 0.01, accel_walk: 0.001, gyro_density: 0.003, gyro_walk: 0.0001}
