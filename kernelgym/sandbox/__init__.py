"""Starts, limits and kills runners, in Docker or as local processes."""
