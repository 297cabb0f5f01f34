"""MCAP files that hold a run whole: how they are written, read and rendered again."""
