import pytest

from icljax.launching import Suite
from icljax.launching.ledger import findings, ledger


def claim(id, verdict, scope="method", interval=(0, 1)):
    entry = {"id": id, "verdict": verdict, "scope": scope, "interval": interval}
    return entry | {"interval_over": "seeds", "count": 3}


def outcome(words, **claims):
    (row,) = [row for row in ledger(claims).rows if words in row["finding"]]
    return row["verdict"], row["scope"]


def test_every_finding_has_a_test_in_a_shipped_config_or_a_reason():
    for own in findings():
        assert own.config in Suite.configs and own.claims if own.config else own.reason, own


@pytest.mark.parametrize(
    ("verdicts", "scope", "want"),
    [
        (["supported"] * 2, "method", "supported"),
        (["inconclusive", "supported", "supported"], "method", "2 supported, 1 inconclusive"),
        (["contradicted"], "these models", "contradicted"),
    ],
)
def test_a_finding_gathers_its_claims_at_every_setting(verdicts, scope, want):
    own = [claim(f"linear_is_easiest at size = {i}", v, scope) for i, v in enumerate(verdicts)]
    others = [claim("hyena_catches_up", "contradicted")]
    assert outcome("perform best on linear", architectures=own + others) == (want, scope)


def test_a_finding_with_no_verdict_says_why():
    assert outcome("perform best on linear")[0] == "not run"
    assert outcome("perform best on linear", architectures=[])[0] == "not tested at this preset"
    unjudged = [claim("fused_kernel_differs", "inconclusive", interval=[None, None])]
    assert "needs a GPU" in outcome("marginally worse", architectures=unjudged)[0]
    judged = [claim("fused_kernel_differs", "contradicted")]
    assert outcome("marginally worse", architectures=judged)[0] == "contradicted"
