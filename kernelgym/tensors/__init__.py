"""Tensors as the judge and the runner both handle them: drawn from a case, and packed for the wire."""
