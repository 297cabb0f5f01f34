lidars:
  top: {body: robot, pos: [0, 0, 0.2], preset: velodyne-vlp16, rate_hz: 10, near_m: 0.2}
