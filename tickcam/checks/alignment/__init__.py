"""Whether what the robot touches is what it sees."""
