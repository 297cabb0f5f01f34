"""Hosts a simulation for other processes: scenario control over Zenoh, robot control by shared memory."""
