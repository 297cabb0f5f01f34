"""The timing check on ROS 2 MCAP files: a robot's own, or tickcam's recordings."""
