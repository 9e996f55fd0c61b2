"""Synthetic tables, and splits of real ones."""
