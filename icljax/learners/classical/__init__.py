"""Estimators that are fitted afresh to each prompt, with nothing to train."""
