"""The untrusted side: everything here shares a process with a candidate, or forks one that does."""
