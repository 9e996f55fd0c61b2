"""Experiments, and running one from a config."""

from icljax.experiments.architectures import Architectures
from icljax.experiments.audits import Audits, Subject
from icljax.experiments.comparison import Beats, Comparison, Entry, Scenario
from icljax.experiments.config_file import read_config
from icljax.experiments.constructions import Constructions
from icljax.experiments.cross_domain import CrossDomain
from icljax.experiments.curricula import Arm, Curricula
from icljax.experiments.experiment import Experiment
from icljax.experiments.function_families import FunctionFamilies
from icljax.experiments.launch import launch
from icljax.experiments.listing import listing
from icljax.experiments.m2icl import M2ICL
from icljax.experiments.mixed_types import MixedTypes
from icljax.experiments.shifts import Shifts
from icljax.experiments.single_type import SingleType
from icljax.experiments.study import Design, Problem
from icljax.experiments.suite import Suite
from icljax.experiments.sweeps import Sweep, sweep
from icljax.experiments.task_diversity import TaskDiversity
from icljax.experiments.train import Training

__all__ = [
    "M2ICL",
    "Architectures",
    "Arm",
    "Audits",
    "Beats",
    "Comparison",
    "Constructions",
    "CrossDomain",
    "Curricula",
    "Design",
    "Entry",
    "Experiment",
    "FunctionFamilies",
    "MixedTypes",
    "Problem",
    "Scenario",
    "Shifts",
    "SingleType",
    "Subject",
    "Suite",
    "Sweep",
    "TaskDiversity",
    "Training",
    "launch",
    "listing",
    "read_config",
    "sweep",
]
