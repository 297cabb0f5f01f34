"""The ROS 2 bridge: CDR messages, sent over Zenoh or through rclpy."""
