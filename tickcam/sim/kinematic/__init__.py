"""The kinematic base: a robot that follows a velocity command with no policy."""
