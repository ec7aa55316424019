"""Stores runs, and turns them into metrics, leaderboards and reports."""
