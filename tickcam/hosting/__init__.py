"""A simulation that other processes steer: scenario control, and the control channel."""
