"""The timing check on bags (MCAP, rosbag2 and ROS 1): a real robot's, or tickcam's own recordings."""
