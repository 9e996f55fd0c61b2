"""Training on synthetic tables, and testing on real ones."""
