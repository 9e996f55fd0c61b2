"""Attention and the selective scan, as Pallas kernels and in XLA, and convolutions."""

from icljax.kernels.convolution import long_convolution
from icljax.kernels.scan import ScanTiles, selective_scan
from icljax.kernels.softmax_attention import AttentionTiles, attention

__all__ = ["AttentionTiles", "ScanTiles", "attention", "long_convolution", "selective_scan"]
