"""The trusted side: it owns the seeds, the reference, the comparison, the clock and the verdict."""
