"""Five reports from the PyTorch forum: at the reported size on CUDA, smaller on CPU."""
