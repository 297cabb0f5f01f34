cam0:
  camera_model: pinhole
  intrinsics: [46.0, 45.5, 31.25, 23.75]
  distortion_model: radtan
  distortion_coeffs: [-0.1, 0.02, 0.001, 1e-5]
  resolution: [64, 48]
  rostopic: /left/image_raw
cam1:
  T_cn_cnm1:
  - [1.0, 0.0, 0.0, -0.12]
  - [0.0, 1.0, 0.0, 0.0]
  - [0.0, 0.0, 1.0, 0.0]
  - [0.0, 0.0, 0.0, 1.0]
  camera_model: omni
  intrinsics: [0.8, 83.0, 82.5, 32.5, 24.5]
  distortion_model: radtan
  distortion_coeffs: [-0.2, 0.1, 0.002, 0.003]
  resolution: [64, 48]
cam2:
  # It looks along the x axis of cam1, from 0.05 m ahead of it.
  T_cn_cnm1:
  - [0.0, 0.0, -1.0, 0.05]
  - [0.0, 1.0, 0.0, 0.0]
  - [1.0, 0.0, 0.0, 0.0]
  - [0.0, 0.0, 0.0, 1.0]
  camera_model: pinhole
  intrinsics: [40.0, 41.0, 15.5, 11.5]
  distortion_model: none
  distortion_coeffs: []
  resolution: [32, 24]
