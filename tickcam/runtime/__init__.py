"""The engine behind `Sensors`: poses in, samples out. It imports no MuJoCo."""
