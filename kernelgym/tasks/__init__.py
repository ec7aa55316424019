"""Loads, derives and checks task suites."""
