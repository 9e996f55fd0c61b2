"""Attention and the selective scan, as Pallas kernels and in XLA, and convolutions."""

from icljax.kernels.attention_pallas import AttentionTiles
from icljax.kernels.convolution import long_convolution
from icljax.kernels.operations import attention, selective_scan
from icljax.kernels.scan_pallas import ScanTiles

__all__ = ["AttentionTiles", "ScanTiles", "attention", "long_convolution", "selective_scan"]
