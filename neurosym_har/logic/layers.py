"""Layered arithmetic circuits compiled from SDDs, and their vectorised evaluation in NumPy."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from pysdd.sdd import SddNode

from neurosym_har.logic.diagram import Diagram
from neurosym_har.logic.grounding import Choice

FALSE_ROW, TRUE_ROW, FIRST_LEAF_ROW = 0, 1, 2
# The number of table elements per chunk, small enough to stay in the CPU cache.
CHUNK_ELEMENT_COUNT = 2**18
# The number of padding terms that costs less than an additional layer.
MAX_PADDING_TERMS = 64

# A choice and the index of one of its outcomes.
Leaf = tuple[Choice, int]
# For each sum node, the two factors of each of its terms.
_SumNodes = dict[SddNode, list[tuple[SddNode, SddNode]]]


@dataclass(frozen=True)
class Layers:
    """An arithmetic circuit over a table of values, with one row per node.

    The rows are false, true, `inputs`, `constants`, and then the rows of each layer. The circuit never
    subtracts, so small probabilities keep their precision.

    Attributes:
        inputs: The leaves whose probabilities are supplied at evaluation time.
        constants: The leaves whose probabilities are in the program.
        layers: Row indices of shape (2, terms, rows). Each row is a sum of products of two earlier rows.
        roots: The row of each output.
        conditions: The row that each output is divided by, or None if there is no evidence.
    """

    inputs: list[Leaf]
    constants: list[Leaf]
    layers: list[np.ndarray]
    roots: np.ndarray
    conditions: np.ndarray | None

    @property
    def row_count(self) -> int:
        leaf_count = len(self.inputs) + len(self.constants)
        return FIRST_LEAF_ROW + leaf_count + sum(layer.shape[2] for layer in self.layers)

    @property
    def constant_values(self) -> np.ndarray:
        """The probability of each of `constants`."""
        return np.array([(choice.probabilities or ())[i] for choice, i in self.constants], float)

    def evaluate(self, batch_size: int, get_log_inputs: Callable[[slice], np.ndarray]) -> np.ndarray:
        """Return probabilities of shape (outputs, batch_size); NaN where the evidence has probability 0.

        `get_log_inputs(chunk)` returns log-probabilities (inputs, chunk length) for a slice of the batch.
        """
        result, constants = np.empty((len(self.roots), batch_size)), self.constant_values[:, None]
        chunk_size = max(CHUNK_ELEMENT_COUNT // self.row_count, 64)
        with np.errstate(divide="ignore", invalid="ignore"):
            for start in range(0, batch_size, chunk_size):
                chunk = slice(start, min(start + chunk_size, batch_size))
                log_inputs = get_log_inputs(chunk)
                table = self._fill_rows(np.exp(log_inputs, dtype=np.float64), constants, np.multiply, np.add)
                result[:, chunk] = table[self.roots]
                if self.conditions is None:
                    continue
                result[:, chunk] /= table[self.conditions]
                # Linear space is much faster, but a very unlikely condition underflows outside log space.
                if (indices := np.flatnonzero((table[self.conditions] < 1e-150).any(axis=0))).size:
                    table = self._fill_rows(log_inputs[:, indices], np.log(constants), np.add, np.logaddexp)
                    result[:, start + indices] = np.exp(table[self.roots] - table[self.conditions])
        return np.minimum(result, 1, out=result)

    def _fill_rows(
        self, inputs: np.ndarray, constants: np.ndarray, multiply: np.ufunc, add: np.ufunc
    ) -> np.ndarray:
        """Evaluate every row in the semiring (`add`, `multiply`)."""
        table = np.empty((self.row_count, inputs.shape[1]))
        table[FALSE_ROW], table[TRUE_ROW] = add.identity, multiply.identity
        row = FIRST_LEAF_ROW
        for leaves in (inputs, constants):
            table[row : row + len(leaves)] = leaves
            row += len(leaves)
        for left, right in self.layers:
            products = table[left]
            multiply(products, table[right], out=products)
            add.reduce(products, axis=0, out=table[row : row + left.shape[1]])
            row += left.shape[1]
        return table


def compile_layers(diagram: Diagram, nodes: Sequence[SddNode], conditions: Sequence[SddNode] = ()) -> Layers:
    """Compile the circuit for P(nodes[i] | conditions[i], evidence). By default every condition is true."""
    conditions = [diagram.conjoin(diagram.evidence, c) for c in conditions or [diagram.true] * len(nodes)]
    roots = [diagram.conjoin(*pair) for pair in zip(conditions, nodes, strict=True)]
    leaves, sums = _decompose_into_sums(diagram, roots + conditions)

    rows: dict[object, int] = {diagram.false: FALSE_ROW, diagram.true: TRUE_ROW}
    inputs = [leaf for leaf in dict.fromkeys(leaves.values()) if leaf[0].probabilities is None]
    constants = [leaf for leaf in dict.fromkeys(leaves.values()) if leaf[0].probabilities is not None]
    rows |= {leaf: row for row, leaf in enumerate(inputs + constants, FIRST_LEAF_ROW)}
    row_count = len(rows)
    rows |= {node: rows[leaf] for node, leaf in leaves.items()}

    layers = []
    for layer_nodes in _group_into_layers(sums):
        terms = [[(rows[left], rows[right]) for left, right in sums[node]] for node in layer_nodes]
        width, padding = max(map(len, terms)), [(FALSE_ROW, TRUE_ROW)]
        layers.append(np.array([row + padding * (width - len(row)) for row in terms]).T.copy())
        rows |= {node: row for row, node in enumerate(layer_nodes, row_count)}
        row_count += len(layer_nodes)
    root_rows, condition_rows = (np.array([rows[n] for n in group], int) for group in (roots, conditions))
    is_conditional = (condition_rows != TRUE_ROW).any()
    return Layers(inputs, constants, layers, root_rows, condition_rows if is_conditional else None)


def _group_into_layers(sums: _SumNodes) -> Iterator[list[SddNode]]:
    """Group nodes by depth, and split a group where padding would more than double its cost."""
    depths, nodes_by_depth = dict[SddNode, int](), defaultdict(list)
    for node, terms in sums.items():
        depths[node] = 1 + max(depths.get(factor, 0) for term in terms for factor in term)
        nodes_by_depth[depths[node]].append(node)
    for depth in sorted(nodes_by_depth):
        layer_nodes, padding = list[SddNode](), 0
        for node in sorted(nodes_by_depth[depth], key=lambda node: -len(sums[node])):
            padding += len(sums[layer_nodes[0]]) - 2 * len(sums[node]) if layer_nodes else 0
            if padding > MAX_PADDING_TERMS:
                yield layer_nodes
                layer_nodes, padding = [], 0
            layer_nodes.append(node)
        yield layer_nodes


def _decompose_into_sums(diagram: Diagram, roots: list[SddNode]) -> tuple[dict[SddNode, Leaf], _SumNodes]:
    """Return the single-outcome nodes, and all other nodes as sums of products in topological order."""
    leaves, sums, visited = {}, {}, {diagram.false, diagram.true}
    stack: list[tuple[SddNode, list | None]] = [(root, None) for root in roots]
    while stack:
        node, terms = stack.pop()
        if terms is not None:
            sums[node] = terms
        elif node not in visited:
            visited.add(node)
            match diagram.match_single_choice(node):
                case choice, (outcome,):
                    leaves[node] = choice, outcome
                    continue
                case choice, outcomes:
                    terms = [(diagram.get_outcome_node(choice, i), diagram.true) for i in outcomes]
                case _:
                    terms = diagram.get_branches(node)
            stack += [(node, terms), *((factor, None) for term in terms for factor in term)]
    return leaves, sums
