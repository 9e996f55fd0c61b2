"""Flax sequence models."""

from icljax.kernels.matrix_state.operation import Write
from icljax.models.attention import Attention
from icljax.models.backbone import Backbone
from icljax.models.encodings import Encoding
from icljax.models.hyena import Hyena
from icljax.models.mamba import Mamba
from icljax.models.mixer import Architecture, Mixer, MixerLayer
from icljax.models.recurrent import GLA, DeltaNet, GatedDeltaNet, Mamba2, Recurrent
from icljax.models.taps import Tapped

__all__ = [
    "GLA",
    "Architecture",
    "Attention",
    "Backbone",
    "DeltaNet",
    "Encoding",
    "GatedDeltaNet",
    "Hyena",
    "Mamba",
    "Mamba2",
    "Mixer",
    "MixerLayer",
    "Recurrent",
    "Tapped",
    "Write",
]
