"""Tools for testing targets and rules."""

from irimport.testing.cases import Case, Outcome, node_cases, run_case
from irimport.testing.comparison import mismatch
from irimport.testing.scoring import Conformance, conformance

__all__ = ["Case", "Conformance", "Outcome", "conformance", "mismatch", "node_cases", "run_case"]
