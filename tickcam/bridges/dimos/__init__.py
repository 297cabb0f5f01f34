"""The DimOS bridge: LCM messages, on DimOS's Zenoh keys."""
