"""Recurrences on a matrix of keys × values, a chunk of tokens at a time."""

from icljax.kernels.matrix_state.operation import delta_rule, linear_attention

__all__ = ["delta_rule", "linear_attention"]
