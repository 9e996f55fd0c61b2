"""Learners with weights to train: the in-context learner and the classic meta-learners."""
