"""Tools for testing targets and rules."""

from irimport.testing.comparison import mismatch
from irimport.testing.node_cases import Case, Outcome, node_cases, run_case

__all__ = ["Case", "Outcome", "mismatch", "node_cases", "run_case"]
