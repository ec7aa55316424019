"""Derives the shipped suites from the installed PyTorch."""
