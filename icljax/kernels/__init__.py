"""Attention and the selective scan, in Pallas and in XLA; convolutions and chunked recurrences."""

from icljax.kernels.convolution import long_convolution
from icljax.kernels.matrix_state.operation import delta_rule, linear_attention
from icljax.kernels.scan.operation import selective_scan
from icljax.kernels.scan.tiles import ScanTiles
from icljax.kernels.softmax_attention.operation import attention
from icljax.kernels.softmax_attention.tiles import AttentionTiles

__all__ = [
    "AttentionTiles",
    "ScanTiles",
    "attention",
    "delta_rule",
    "linear_attention",
    "long_convolution",
    "selective_scan",
]
