"""The winners of M²-ICL's searches, which m2icl.py and adapters.py keep.

Each is the entry "winners" of the file that its search wrote. The first is the default run's.
"""

from typing import Any

TUNED: tuple[dict[str, Any], ...] = (
    # m2icl.py:search
    {
        "setting": "67937628b701",
        "trials": 5,
        "icl_rate": 0.00354,
        "m2icl_rate": 0.01,
        "inner_rate": 0.1,
        "recipes": (
            ("icl", 64, "adam", 0.006, 128, "cosine"),
            ("icl", 256, "adam", 0.006, 256, "cosine"),
            ("icl", 1024, "adam", 0.003, 1024, "cosine"),
            ("m2icl", 64, "sgd", 0.06, 256, "cosine"),
            ("m2icl", 256, "adam", 0.006, 128, "cosine"),
            ("m2icl", 1024, "adam", 0.003, 1024, "cosine"),
        ),
    },
    # A domain share of 0.5
    {
        "setting": "4b9776997b51",
        "trials": 5,
        "icl_rate": 0.0025,
        "m2icl_rate": 0.01,
        "inner_rate": 0.1,
        "recipes": (
            ("icl", 64, "adam", 0.003, 64, "cosine"),
            ("icl", 256, "adam", 0.003, 128, "cosine"),
            ("icl", 1024, "adam", 0.003, 512, "cosine"),
            ("m2icl", 64, "sgd", 0.12, 64, "cosine"),
            ("m2icl", 256, "adam", 0.003, 128, "cosine"),
            ("m2icl", 1024, "adam", 0.006, 256, "cosine"),
        ),
    },
    # A domain share of 0.1
    {
        "setting": "1a9468a7ab0c",
        "trials": 7,
        "icl_rate": 0.00595,
        "m2icl_rate": 0.01,
        "inner_rate": 0.05,
        "recipes": (
            ("icl", 64, "adam", 0.000188, 1, "constant"),
            ("icl", 256, "adam", 0.006, 128, "cosine"),
            ("icl", 1024, "adam", 0.006, 256, "cosine"),
            ("m2icl", 64, "adam", 0.003, 32, "cosine"),
            ("m2icl", 256, "adam", 0.003, 128, "cosine"),
            ("m2icl", 1024, "adam", 0.003, 256, "cosine"),
        ),
        "at_edge": ("icl steps for 64 tasks",),
    },
    # LoRA
    {
        "setting": "532ad537a67b",
        "trials": 8,
        "icl_rate": 0.00177,
        "m2icl_rate": 0.005,
        "inner_rate": 0.2,
        "recipes": (
            ("icl", 64, "sgd", 0.96, 256, "cosine"),
            ("m2icl", 64, "sgd", 0.24, 128, "cosine"),
        ),
    },
    # Prefix tuning
    {
        "setting": "ac9d9e9004ea",
        "trials": 5,
        "icl_rate": 0.00708,
        "m2icl_rate": 0.01,
        "inner_rate": 0.1,
        "recipes": (
            ("icl", 64, "adam", 0.048, 128, "constant"),
            ("m2icl", 64, "sgd", 7.68, 1024, "cosine"),
        ),
    },
)
