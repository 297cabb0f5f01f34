from .load import load_splats as load_splats
