"""Softmax attention under a causal or a set mask, as a fused kernel and in XLA."""
