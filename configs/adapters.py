"""M²-ICL with LoRA and with prefix tuning in place of full fine-tuning: Wu et al. 2025, 5.1."""

from ml_collections import ConfigDict

from icljax import sweep
from icljax.configs.m2icl import one_setting

SOURCE = "Wu et al. 2025"
PLACE = 4.5  # In the report of all.py.


def get_config(preset: str = "small") -> ConfigDict:
    """The settings of m2icl.py, with the fewest adaptation tasks only."""
    config = one_setting(preset)
    config.adaptation.tasks = config.adaptation.tasks[:1]
    config.main_claims = ("m2icl_beats_icl_adapted_64",)
    if not config.rate_search:  # So few weights adapt that they need larger steps than all do.
        config.maml.inner_rate *= 10
        config.adaptation.sgd_rates = tuple(10 * rate for rate in config.adaptation.sgd_rates)
        config.adaptation.adam_rates = tuple(10 * rate for rate in config.adaptation.adam_rates)
    return sweep(config, {"adapter.kind": ["lora", "prefix"]})
