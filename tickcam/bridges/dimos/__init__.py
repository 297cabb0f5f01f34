"""The keys and LCM messages of DimOS."""
