"""Compilation of a ground program to sentential decision diagrams (SDDs) with PySDD.

A choice with k outcomes is encoded in ceil(log2(k)) Boolean variables, and every assignment to them denotes
exactly one outcome. No exclusivity constraint is needed, equivalent formulas are the same node, and a node
is false exactly if it is unsatisfiable. Each choice has its own subtree of the vtree, as do the choices of
each window, so a temporal rule's condition on one window compiles to one shared node.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from graphlib import CycleError, TopologicalSorter

from pysdd.sdd import SddManager, SddNode

from neurosym_har.logic.clauses import NodeKey
from neurosym_har.logic.grounding import Choice, Grounding
from neurosym_har.logic.source import RuleError

WINDOWS_PER_BLOCK = 6
MAX_CHOICE_COUNT = 5_000
MAX_NODE_COUNT = 2_000_000
# PySDD cannot be interrupted, and the cost of one apply operation is up to the product of its operand sizes.
MAX_APPLY_COST = 200_000_000


class Diagram:
    """The SDDs of the nodes of a grounding. Construct it only after grounding all goals."""

    def __init__(self, grounding: Grounding) -> None:
        self.grounding = grounding
        self.choices = list(dict.fromkeys(choice for choice, _ in grounding.literals.values()))
        if len(self.choices) > MAX_CHOICE_COUNT:
            raise self._abort_at_limit(f"{MAX_CHOICE_COUNT} probabilistic facts")
        self._manager = SddManager(var_count=1)
        self.true, self.false = self._manager.true(), self._manager.false()
        self._node_limit: int | None = MAX_NODE_COUNT
        self._outcome_nodes: dict[Choice, dict[int, SddNode]] = {}
        self._choice_by_vtree_position: dict[int, Choice] = {}
        for choice, variables in self._build_vtree().items():
            self._encode_choice(choice, variables)
        self._nodes = {key: self.get_outcome_node(*literal) for key, literal in grounding.literals.items()}
        self.evidence = self.compile_node(grounding.evidence)
        if self.evidence.is_false():
            raise RuleError(grounding.source.name, None, "the evidence can never hold. Remove some of it.")

    def compile_node(self, key: NodeKey) -> SddNode:
        """Return the SDD of a node of the grounding's formula, compiling it on first use."""
        if not key:
            return self.false if key is None else self.true
        if abs(key) not in self._nodes:
            self._compile_subgraph(abs(key))
        return self._nodes[key] if key > 0 else ~self._nodes[-key]

    def get_outcome_node(self, choice: Choice, index: int) -> SddNode:
        """Return the SDD that is true if `choice` has the outcome `index`."""
        return self._outcome_nodes[choice].get(index, self.false)

    def get_value_node(self, concept: str, value: str) -> SddNode:
        """Return the SDD that is true if `concept` has `value`, in a diagram of a single window."""
        for choice in self.choices:
            if choice.concept and choice.concept.name == concept:
                return self.get_outcome_node(choice, choice.outcomes.index(value))
        return self.true

    def conjoin(self, *nodes: SddNode) -> SddNode:
        """Return the conjunction of `nodes`, enforcing the size limits."""
        return self._reduce_nodes(self._manager.conjoin, self.true, nodes)

    def disjoin(self, *nodes: SddNode) -> SddNode:
        """Return the disjunction of `nodes`, enforcing the size limits."""
        return self._reduce_nodes(self._manager.disjoin, self.false, nodes)

    def match_single_choice(self, node: SddNode) -> tuple[Choice, tuple[int, ...]] | None:
        """Return (choice, satisfying outcome indices) if `node` depends on exactly one choice, else None."""
        is_constant = node.is_true() or node.is_false()
        if is_constant or not (choice := self._choice_by_vtree_position.get(node.vtree().position())):
            return None
        outcomes = self._outcome_nodes[choice]
        return choice, tuple(index for index, outcome in outcomes.items() if outcome & node == outcome)

    def get_branches(self, node: SddNode) -> list[tuple[SddNode, SddNode]]:
        """Return the satisfiable (prime, sub) elements of a decision node, which are mutually exclusive."""
        return [(prime, sub) for prime, sub in node.elements() if not sub.is_false()]

    def find_satisfying_assignment(self, node: SddNode) -> dict[str, str]:
        """Return a partial assignment, by concept or choice name, that implies a satisfiable node."""
        values, stack = {}, [node]
        while stack:
            if match := self.match_single_choice(node := stack.pop()):
                choice, outcomes = match
                values[choice.concept.name if choice.concept else choice.name] = choice.outcomes[outcomes[0]]
            elif node.is_decision():
                stack += reversed(self.get_branches(node)[0])
        return values

    def _build_vtree(self) -> dict[Choice, list[int]]:
        """Build the vtree as chains of blocks, windows, choices and bits; return each choice's variables."""
        windows = {term for choice in self.choices if choice.probabilities is None for term in choice.inputs}
        groups = defaultdict[object, list[Choice]](list)
        for choice in self.choices:
            groups[next((term for term in choice.inputs if term in windows), choice)].append(choice)
        # One chain of n windows would give a circuit of depth n; a chain of short chains is much shallower.
        block_size = WINDOWS_PER_BLOCK if len(windows) > 2 * WINDOWS_PER_BLOCK else 1
        group_leaves, variables = [], {}
        for i, leaf in enumerate(self._split_leaf(1, math.ceil(len(groups) / block_size))):
            group_leaves += self._split_leaf(leaf, min(block_size, len(groups) - i * block_size))
        for choices, group_leaf in zip(groups.values(), group_leaves, strict=False):
            for choice, leaf in zip(choices, self._split_leaf(group_leaf, len(choices)), strict=True):
                bit_count = (len(_get_possible_outcomes(choice)) - 1).bit_length()
                variables[choice] = self._split_leaf(leaf, bit_count)
        return variables

    def _split_leaf(self, variable: int, leaf_count: int) -> list[int]:
        """Replace a vtree leaf by a chain of `leaf_count` leaves, and return their variables."""
        variables = [variable]
        for _ in range(leaf_count - 1):
            self._manager.add_var_after(variables[-1])
            variables.append(self._manager.var_count())
        return variables

    def _encode_choice(self, choice: Choice, variables: list[int]) -> None:
        """Assign a binary code to each possible outcome. The last outcome takes all unused codes."""
        *outcomes, last_outcome = _get_possible_outcomes(choice)
        literal = self._manager.l
        nodes = {
            outcome: self.conjoin(*(literal(-v if code >> i & 1 else v) for i, v in enumerate(variables)))
            for code, outcome in enumerate(outcomes)
        }
        self._outcome_nodes[choice] = nodes | {last_outcome: ~self.disjoin(*nodes.values())}
        positions = [self._manager.vtree_of_var(variable).position() for variable in variables]
        self._choice_by_vtree_position |= dict.fromkeys(range(positions[0], positions[-1] + 1), choice)

    def _compile_subgraph(self, root: int) -> None:
        """Compile `root` and its uncompiled descendants in topological order."""
        children: dict[int, set[int]] = {}
        stack = [root]
        while stack:
            if (key := stack.pop()) not in children:
                keys = {abs(child) for child in self.grounding.formula.get_node(key).children if child}
                children[key] = {child for child in keys if child not in self._nodes}
                stack += children[key]
        try:
            for key in TopologicalSorter(children).static_order():
                self._nodes[key] = self._combine_children(key, self.compile_node)
        except CycleError:
            for component in _find_strong_components(children):
                self._compile_least_fixed_point(component)

    def _combine_children(self, key: int, get_node: Callable[[NodeKey], SddNode]) -> SddNode:
        is_conjunction, children = self.grounding.decompose_node(key)
        return (self.conjoin if is_conjunction else self.disjoin)(*map(get_node, children))

    def _compile_least_fixed_point(self, keys: list[int]) -> None:
        """Compile mutually recursive nodes by iterating from all false until convergence."""
        formula, nodes, previous_nodes = self.grounding.formula, dict.fromkeys(keys, self.false), None
        if any(child and -child in nodes for key in keys for child in formula.get_node(key).children):
            reason = "a rule depends on its own negation. Negate a helper predicate instead."
            raise RuleError(self.grounding.source.name, None, reason)

        def get_node(key: NodeKey) -> SddNode:
            return nodes[key] if key in nodes else self.compile_node(key)

        while nodes != previous_nodes:
            previous_nodes = dict(nodes)
            for key in keys:
                nodes[key] = self._combine_children(key, get_node)
        self._nodes |= nodes

    def _reduce_nodes(self, apply: Callable, result: SddNode, nodes: Sequence[SddNode]) -> SddNode:
        if self._node_limit is None:  # Nodes from an aborted compilation must not count towards the limit.
            self._manager.garbage_collect()
            self._node_limit = self._manager.count() + MAX_NODE_COUNT
        for node in reversed(nodes):  # Later nodes are lower in the vtree, so this builds bottom-up.
            if (node_count := self._manager.count()) > self._node_limit:
                raise self._abort_at_limit(f"{MAX_NODE_COUNT} nodes")
            if node_count**2 > MAX_APPLY_COST and _exceeds_apply_cost(result, node):
                raise self._abort_at_limit(f"{MAX_APPLY_COST} steps for one operation")
            result = apply(result, node)
        return result

    def _abort_at_limit(self, limit: str) -> RuleError:
        """Schedule garbage collection before the next operation, and return the error to raise."""
        self._node_limit = None
        reason = f"compilation exceeded the limit of {limit}. Reduce the dependencies between rules."
        return RuleError(self.grounding.source.name, None, reason)


def _exceeds_apply_cost(left: SddNode, right: SddNode) -> bool:
    right_size = right.count()
    return right_size * MAX_NODE_COUNT > MAX_APPLY_COST and right_size * left.count() > MAX_APPLY_COST


def _get_possible_outcomes(choice: Choice) -> list[int]:
    """Return the indices of the outcomes whose probability is not fixed at 0."""
    free_indices = choice.learnable.free_indices if choice.learnable else ()
    weights = choice.probabilities or [1.0] * len(choice.outcomes)
    return [i for i, weight in enumerate(weights) if weight or i in free_indices]


def _find_strong_components(children: dict[int, set[int]]) -> list[list[int]]:
    """Return the strongly connected components of a graph, each after the components that it depends on."""
    from scipy.sparse import coo_array, csgraph

    edges = [(key, child) for key, keys in children.items() for child in keys]
    graph = coo_array(([1] * len(edges), tuple(zip(*edges, strict=True))), shape=(max(children) + 1,) * 2)
    _, labels = csgraph.connected_components(graph, connection="strong")
    components, sorter = defaultdict(list), TopologicalSorter[int]()
    for key in reversed(children):
        components[labels[key]].append(key)
        sorter.add(labels[key], *{labels[child] for child in children[key]} - {labels[key]})
    return [components[label] for label in sorter.static_order()]


def project_onto_concepts(
    diagram: Diagram,
    node: SddNode,
    target: Diagram | None = None,
    assumed_values: Mapping[str, str] | None = None,
) -> SddNode:
    """Existentially quantify the probabilistic facts in `node`, leaving a formula over concept values.

    Args:
        diagram: The diagram of `node`.
        node: An SDD about a single window.
        target: The diagram of the result, which may be another program's. Concepts match by name.
        assumed_values: Concept values to condition on. The result does not depend on these concepts.
    """
    if not target and not assumed_values and all(choice.concept for choice in diagram.choices):
        return node
    output, assumptions = target or diagram, assumed_values or {}
    domains = {choice.concept.name: choice.outcomes for choice in output.choices if choice.concept}
    projections = {diagram.true.id: output.true, diagram.false.id: output.false}

    def project_choice(choice: Choice, outcomes: tuple[int, ...]) -> SddNode:
        name, values = choice.concept.name if choice.concept else "", [choice.outcomes[i] for i in outcomes]
        if name in assumptions:
            return output.true if assumptions[name] in values else output.false
        if set(values) <= set(domains.get(name, ())):
            return output.disjoin(*(output.get_value_node(name, value) for value in values))
        return output.true

    def project_node(node: SddNode) -> SddNode:
        if node.id not in projections:
            if match := diagram.match_single_choice(node):
                projections[node.id] = project_choice(*match)
            else:
                products = (output.conjoin(*map(project_node, pair)) for pair in diagram.get_branches(node))
                projections[node.id] = output.disjoin(*products)
        return projections[node.id]

    return project_node(node)


def find_relevant_concepts(diagram: Diagram, *nodes: SddNode) -> set[str]:
    """Return the names of the concepts that any of `nodes` depends on."""
    return {choice.concept.name for choice in find_relevant_choices(diagram, *nodes) if choice.concept}


def find_relevant_choices(diagram: Diagram, *nodes: SddNode) -> set[Choice]:
    """Return the choices that any of `nodes` depends on."""
    choices, visited, stack = set(), set(), list(nodes)
    while stack:
        if (node := stack.pop()).id not in visited:
            visited.add(node.id)
            if match := diagram.match_single_choice(node):
                choices.add(match[0])
            elif node.is_decision():
                stack += [child for branch in diagram.get_branches(node) for child in branch]
    return choices
