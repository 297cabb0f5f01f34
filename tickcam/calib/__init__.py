"""Sensor descriptions: the rig, mounts, intrinsics, lens models, lidar patterns and calibration files."""
