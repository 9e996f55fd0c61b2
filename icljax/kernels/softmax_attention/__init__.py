"""Softmax attention under a causal or a set mask, as a fused kernel and in XLA."""

from icljax.kernels.softmax_attention.masks import Heads, confine_nan, visible
from icljax.kernels.softmax_attention.operation import attention
from icljax.kernels.softmax_attention.tiles import AttentionTiles

__all__ = ["AttentionTiles", "Heads", "attention", "confine_nan", "visible"]
