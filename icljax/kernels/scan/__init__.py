"""Mamba's selective scan, as a fused kernel and in XLA."""

from icljax.kernels.scan.operation import selective_scan
from icljax.kernels.scan.tiles import ScanTiles

__all__ = ["ScanTiles", "selective_scan"]
