"""Scalar regression on independent inputs."""
