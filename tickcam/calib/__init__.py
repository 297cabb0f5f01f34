"""What a sensor is: frames, lenses, lidar patterns and the rig."""
