"""Experiments: which models to train, what to measure and what to claim."""

from icljax.experiments.architectures.function_families import FunctionFamilies
from icljax.experiments.architectures.ranking import Architectures
from icljax.experiments.architectures.shifts import Shifts
from icljax.experiments.architectures.study import Design, Problem
from icljax.experiments.audits import Audits, Subject
from icljax.experiments.comparison import Comparison, Entry, Scenario
from icljax.experiments.contrasts import Beats, NoWorse
from icljax.experiments.experiment import Experiment
from icljax.experiments.mechanisms.algorithms import Algorithms
from icljax.experiments.mechanisms.emergence import Emergence
from icljax.experiments.mechanisms.iterations import Iterations
from icljax.experiments.mechanisms.nearest_ridge import NearestRidge
from icljax.experiments.mechanisms.one_step import OneStep
from icljax.experiments.meta_learners.constructions import Constructions
from icljax.experiments.meta_learners.cross_domain import CrossDomain
from icljax.experiments.meta_learners.curricula import Arm, Curricula
from icljax.experiments.meta_learners.m2icl import M2ICL
from icljax.experiments.meta_learners.mixed_types import MixedTypes
from icljax.experiments.meta_learners.single_type import SingleType
from icljax.experiments.meta_learners.task_diversity import TaskDiversity
from icljax.experiments.study import Evaluation, FromModels, Study
from icljax.experiments.tables.ablation import PriorAblation
from icljax.experiments.tables.benchmark import RealTables, Stage
from icljax.experiments.tokens.induction import Induction
from icljax.experiments.tokens.language_models import LanguageModels
from icljax.experiments.tokens.recall import Contender, RecallSetting, RecallStudy
from icljax.experiments.train import Training

__all__ = [
    "M2ICL",
    "Algorithms",
    "Architectures",
    "Arm",
    "Audits",
    "Beats",
    "Comparison",
    "Constructions",
    "Contender",
    "CrossDomain",
    "Curricula",
    "Design",
    "Emergence",
    "Entry",
    "Evaluation",
    "Experiment",
    "FromModels",
    "FunctionFamilies",
    "Induction",
    "Iterations",
    "LanguageModels",
    "MixedTypes",
    "NearestRidge",
    "NoWorse",
    "OneStep",
    "PriorAblation",
    "Problem",
    "RealTables",
    "RecallSetting",
    "RecallStudy",
    "Scenario",
    "Shifts",
    "SingleType",
    "Stage",
    "Study",
    "Subject",
    "TaskDiversity",
    "Training",
]
