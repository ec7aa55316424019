"""Hands candidates to warm judges."""
