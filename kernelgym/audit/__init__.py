"""Shows, for each task, that right answers pass and wrong kernels fail."""
