"""Attention and the selective scan, in Pallas and in XLA; convolutions and chunked recurrences."""

from icljax.kernels.convolution import long_convolution
from icljax.kernels.matrix_state import delta_rule, linear_attention
from icljax.kernels.scan import ScanTiles, selective_scan
from icljax.kernels.softmax_attention import AttentionTiles, attention

__all__ = [
    "AttentionTiles",
    "ScanTiles",
    "attention",
    "delta_rule",
    "linear_attention",
    "long_convolution",
    "selective_scan",
]
