"""Without a GPU, lets code that was written for one run unchanged: CPU tensors pose as CUDA tensors."""
