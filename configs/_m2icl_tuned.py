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
)
