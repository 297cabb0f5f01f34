"""Shadow mapping on a GPU, with the frusta, constants and tables of `render.lighting`."""
