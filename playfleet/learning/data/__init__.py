"""Steps as tensors, and the buffers that hold them."""
