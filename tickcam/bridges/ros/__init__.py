"""ROS 2 messages, and the keys that carry them over Zenoh."""
