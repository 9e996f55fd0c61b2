"""Softmax attention under a causal or a set mask, as a fused kernel and in XLA."""

from icljax.kernels.softmax_attention.masks import Heads, confine_nan, visible

__all__ = ["Heads", "confine_nan", "visible"]
