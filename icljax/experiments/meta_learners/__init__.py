"""The questions of Wu et al. 2025, one a module, and that of task diversity."""
