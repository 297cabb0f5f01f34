"""All that knows MuJoCo: `attach`, `Sensors` and `SimSession`, over model import, visuals and poses."""
