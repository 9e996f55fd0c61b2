"""Readable labels for the built-in names. Any other name is a user's, and stays as typed."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

# These read well once their underscores are spaces and their first letter is a capital.
_PLAIN_WORDS = """
    affine_ridge averaging bayes bayes_classifier best_reference constructed copy_last
    gaussian_process greedy_tree lasso least_squares logistic_regression mean mean_rule
    nearest_neighbours nearest_prototype network polynomial_ridge ridge selector sign_tree
    specialist standardised truth zero gradient_descent online_gradient_descent newton
    uniform unigram bigram trigram solver elimination version_space random_forest
    gradient_boosting trained_selector warm_start no_curriculum dimension dimension_and_length

    attention hybrid hyena mamba sliding_window

    amortized bare_kernel decision_tree duffing episodes gaussian_kernel linear linear_domains
    logistic_map lorenz mixture noisy_linear polynomial_map pooled prototype radial shifted
    sparse_linear tanh_map bursty_classes associative_recall recall noisy_recall fuzzy_recall
    selective_copying markov_chain regular_language conjunction majority sparse_parity
    table_prior real_table dynamics kernel logistic polynomial tanh

    absolute_error accuracy cross_entropy normalised_error relative_error squared_error
    prediction_distance residual_cosine weight_distance total_variation coverage rank
"""
_LABELS = {name: name.replace("_", " ").capitalize() for name in _PLAIN_WORDS.split()} | {
    "backoff_bigram": "2-gram with back-off",
    "backoff_trigram": "3-gram with back-off",
    "auc": "AUC",
    "deltanet": "DeltaNet",
    "gated_deltanet": "Gated DeltaNet",
    "gla": "GLA",
    "kl": "KL divergence",
    "legal": "Share of legal tokens",
    "mamba2": "Mamba-2",
    "ngram": "n-gram",
    "bayes_domain": "Bayes, domain known",
    "icl_adapted": "ICL, adapted",
    "m2icl_adapted": "M²-ICL, adapted",
    "cnp": "CNP",
    "discrete_bayes": "Discrete Bayes",
    "dynamics_independent": "Dynamics, independent inputs",
    "empirical_bayes": "Empirical Bayes",
    "fixed_matchnet": "Fixed MatchNet",
    "fixed_protonet": "Fixed ProtoNet",
    "gd_plus_plus": "GD++",
    "gpt2": "GPT-2",
    "gpt2_fused": "GPT-2, fused",
    "icl": "ICL",
    "icl_as_published": "ICL as published",
    "lora": "LoRA",
    "m2icl": "M²-ICL",
    "maml": "MAML",
    "matchnet": "MatchNet",
    "pair_wise": "Pair-wise",
    "protonet": "ProtoNet",
    "relu_network": "ReLU network",
    "similarity_icl": "Similarity ICL",
    "untrained": "The untrained network",
    "van_der_pol": "Van der Pol",
}
_COLUMNS = """
    at_edge_of_grid at_every_setting fall_in_loss highest_tried inner_rate inner_steps interval_over
    its_error largest_gap learning_rate learning_rates lowest_tried ms_a_step ms_per_step raw_zero
    seed_spread state_size support_tasks validation_error
"""
_NAME_COLUMNS = ("learner", "model", "condition", "metric")
_HEADINGS = {column: column.replace("_", " ") for column in _COLUMNS.split()}


def readable(name: str) -> str:
    """The label of a built-in learner, task or metric. Any other name comes back unchanged."""
    return _LABELS.get(name, name)


def distinct_labels(names: Iterable[str]) -> dict[str, str]:
    """Each name's label. A name stays as typed if its label is another of the names."""
    names = list(names)
    return {name: name if readable(name) in names else readable(name) for name in names}


def line_labels(labels: Mapping[str, str]) -> dict[str, str]:
    """A legend's labels by learner. A label that only repeats a built-in name is made readable."""
    built_in = distinct_labels(labels)
    return {
        name: built_in[name]
        if built_in[name] != name and label in (name, name.replace("_", " "))
        else label
        for name, label in labels.items()
    }


def labelled(
    rows: Sequence[Mapping[str, Any]], learners: Mapping[str, str]
) -> list[dict[str, Any]]:
    """A table's rows with the names that figures show. `learners` holds their legends' labels."""
    named = [dict(row) for row in rows]
    for column in rows[0] if rows else ():
        if column in _NAME_COLUMNS or "." in column:  # A sweep's column is a dotted field.
            texts = [row for row in named if isinstance(row.get(column), str)]
            labels = distinct_labels(dict.fromkeys(row[column] for row in texts))
            labels |= learners if column == "learner" else {}
            for row in texts:
                row[column] = labels[row[column]]
    # Some tables have a column for each learner.
    headings = {name: label for name, label in learners.items() if rows and label not in rows[0]}
    headings.pop("mean", None)
    return [{headings.get(column, column): v for column, v in row.items()} for row in named]


def heading(column: str) -> str:
    """What a printed table calls a column. A column may be named after a user's learner."""
    return _HEADINGS.get(column, column)


def is_error(metric: str) -> bool:
    """Whether a metric's name says that it falls towards zero, and so suits a log axis."""
    return metric == "kl" or metric.endswith(("error", "loss", "cross_entropy"))
