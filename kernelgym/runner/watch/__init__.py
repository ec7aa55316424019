"""Enforces the rule for kernels on behaviour, the same way with and without a GPU.

While host code runs, tensors that derive from the inputs hold decoy bytes; their true bytes are put in
place only for a launch or for one of PyTorch's copies. Arithmetic by any other route therefore works on
decoys and cannot give the right answer. The rest of the watch names what happened, so that such a
candidate is told `cheated` rather than `incorrect`. All of it shares a process with the candidate.
"""
