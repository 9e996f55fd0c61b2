"""Flax sequence models."""

from icljax.models.attention import Attention
from icljax.models.backbone import Backbone
from icljax.models.encodings import AsSet, Encoding, Interleaved, Packed
from icljax.models.hyena import Hyena
from icljax.models.mamba import Mamba
from icljax.models.mixer import Architecture, Mixer, MixerLayer

__all__ = [
    "Architecture",
    "AsSet",
    "Attention",
    "Backbone",
    "Encoding",
    "Hyena",
    "Interleaved",
    "Mamba",
    "Mixer",
    "MixerLayer",
    "Packed",
]
