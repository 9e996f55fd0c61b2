"""Experiments, and running one from a config."""

from icljax.experiments.config_file import read_config
from icljax.experiments.experiment import Experiment
from icljax.experiments.launch import launch
from icljax.experiments.m2icl import M2ICL
from icljax.experiments.train import Training

__all__ = ["M2ICL", "Experiment", "Training", "launch", "read_config"]
