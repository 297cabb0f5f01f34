"""The ROS 2 bridge: CDR messages, on the Zenoh keys of rmw_zenoh or zenoh-bridge-ros2dds."""
