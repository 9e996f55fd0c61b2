"""Dynamical systems, whose inputs are a trajectory."""
