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
    # So few weights adapt that they need larger steps than the whole model does.
    config.maml.inner_rate *= 10
    config.adaptation.sgd_rates = tuple(10 * rate for rate in config.adaptation.sgd_rates)
    config.adaptation.adam_rates = tuple(10 * rate for rate in config.adaptation.adam_rates)
    return sweep(config, {"adapter.kind": ["lora", "prefix"]})
