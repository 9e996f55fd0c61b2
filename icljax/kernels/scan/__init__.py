"""Mamba's selective scan, as a fused kernel and in XLA."""
