"""Flax sequence models."""

from icljax.models.attention import Attention
from icljax.models.backbone import Backbone
from icljax.models.hyena import Hyena
from icljax.models.mamba import Mamba
from icljax.models.mixer import Architecture, Mixer, MixerLayer

__all__ = ["Architecture", "Attention", "Backbone", "Hyena", "Mamba", "Mixer", "MixerLayer"]
