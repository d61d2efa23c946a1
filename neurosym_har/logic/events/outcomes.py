"""The mutually exclusive outcomes of a window, each a set of activities."""

from collections.abc import Collection, Mapping

from pysdd.sdd import SddNode

from neurosym_har.logic.program import Program
from neurosym_har.logic.states import NON_ACTIVITY_STATES

NO_ACTIVITY, SEVERAL = "no activity", "several"
MAX_ACTIVITY_COMBINATIONS = 64

# The activities that hold, in rule order; or ("idle",) or ("unknown",).
Outcome = tuple[str, ...]


def format_outcome(outcome: Outcome) -> str:
    """Return the name used in timelines: `walk` or `several: walk, carry`."""
    return f"{SEVERAL}: {', '.join(outcome)}" if len(outcome) > 1 else outcome[0]


def build_outcome_table(program: Program, included_categories: Collection[str]) -> dict[Outcome, SddNode]:
    """Map each satisfiable outcome of a program with states to its SDD. Exactly one holds per window."""
    *single_nodes, _, several, idle, unknown = program.build_outcome_nodes(included_categories)
    outcomes: list[Outcome] = [(name,) for name in (*program.activities, *NON_ACTIVITY_STATES)]
    pairs = [*zip(outcomes, [*single_nodes, idle, unknown], strict=True)]
    pairs += _enumerate_combinations(program.get_outcome_activities(included_categories), several)
    return {outcome: node for outcome, node in pairs if not (program.diagram.evidence & node).is_false()}


def _enumerate_combinations(nodes: Mapping[str, SddNode], several: SddNode) -> list[tuple[Outcome, SddNode]]:
    """List the satisfiable sets of several activities, or the single outcome `several` if too many."""
    combinations: list[tuple[Outcome, SddNode]] = [((), several)]
    for activity, activity_node in nodes.items():
        including = [((*outcome, activity), node & activity_node) for outcome, node in combinations]
        excluding = [(outcome, node & ~activity_node) for outcome, node in combinations]
        combinations = [(outcome, node) for outcome, node in including + excluding if not node.is_false()]
        if len(combinations) > MAX_ACTIVITY_COMBINATIONS:
            return [((SEVERAL,), several)]
    return combinations
