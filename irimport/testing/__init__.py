"""Tools for testing models, rules and targets."""

from irimport.testing.cases import Case, Outcome, node_cases, run_case
from irimport.testing.comparison import mismatch
from irimport.testing.first_fault import Divergence
from irimport.testing.report import Conformance, conformance
from irimport.testing.rule_check import check_rule
from irimport.testing.side_by_side import Comparison, compare
from irimport.testing.verification import Verification, verify

__all__ = [
    "Case",
    "Comparison",
    "Conformance",
    "Divergence",
    "Outcome",
    "Verification",
    "check_rule",
    "compare",
    "conformance",
    "mismatch",
    "node_cases",
    "run_case",
    "verify",
]
