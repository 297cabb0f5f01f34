"""The pipeline that keeps a frame on one GPU. Its modules need torch and Triton."""
