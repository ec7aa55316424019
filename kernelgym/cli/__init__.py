"""Argument parsing and display only. Commands import what they need when they run, to keep --help quick."""
