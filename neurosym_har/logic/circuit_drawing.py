"""Rendering of a goal's arithmetic circuit as text and as a figure, after DeepProbHAR's Figure 8b."""

from __future__ import annotations

import io
from collections import defaultdict
from dataclasses import dataclass
from functools import cache
from itertools import count
from statistics import mean
from typing import TYPE_CHECKING, Literal

from pysdd.sdd import SddNode

from neurosym_har.errors import InputError
from neurosym_har.logic.query_solver import GroundedQuery
from neurosym_har.logic.states import INTERNAL_CONCEPT_NAMES
from neurosym_har.support.files import StrPath

if TYPE_CHECKING:
    from matplotlib.figure import Figure

MAX_GATE_COUNT = 200
_FILL_COLORS = {"query": "#f6b8b3", "fact": "#dfe2e6", "sum": "white", "product": "white"}
_CHAR_WIDTH_IN, _ROW_HEIGHT_IN, _COLUMN_WIDTH_IN = 0.078, 0.58, 1.0


@dataclass(eq=False)
class Gate:
    """One node of the drawn circuit. `node` is the SDD whose probability it computes."""

    kind: Literal["query", "fact", "sum", "product"]
    text: str
    node: SddNode
    inputs: tuple[Gate, ...] = ()
    network: str = ""
    probability: float | None = None

    @property
    def caption(self) -> str:
        probability_text = "" if self.probability is None else f"{self.probability:.3f}"
        return "  ".join(filter(None, (self.network, probability_text)))


class CircuitDrawing:
    """The arithmetic circuit of a goal: sums (⊕) of exclusive terms and products (⊗) of independent ones.

    It prints as a tree and displays as SVG in a notebook.

    Args:
        query: The ground query. If it has window data, each gate shows its probability.

    Attributes:
        roots: The output gate of each answer.
        depths: Every gate, with its distance from the input gates.

    Raises:
        InputError: If the circuit has more than `MAX_GATE_COUNT` gates.
    """

    def __init__(self, query: GroundedQuery) -> None:
        self._diagram, self._get_gate, self._gate_counter = query.diagram, cache(self._make_gate), count()
        nodes = {str(answer): query.diagram.compile_node(key) for answer, key in query.answer_keys.items()}
        self.roots = [Gate("query", text, node, (self._get_gate(node),)) for text, node in nodes.items()]
        self.depths: dict[Gate, int] = {}
        for root in self.roots:
            self._register_gate(root)
        if query.data:
            for gate, value in zip(
                self.depths, query.compute_probabilities([gate.node for gate in self.depths]), strict=True
            ):
                gate.probability = value

    def __repr__(self) -> str:
        lines, visited = [], set()

        def append_subtree(gate: Gate, prefix: str, child_prefix: str) -> None:
            is_repeated = gate in visited and gate.inputs
            suffix = " (as above)" if is_repeated else ""
            lines.append(f"{prefix}{gate.text}  {gate.caption}".rstrip() + suffix)
            visited.add(gate)
            for index, child in enumerate(() if is_repeated else gate.inputs, 1):
                branch, indent = ("└─ ", "   ") if index == len(gate.inputs) else ("├─ ", "│  ")
                append_subtree(child, child_prefix + branch, child_prefix + indent)

        for root in self.roots:
            append_subtree(root, "", "")
        return "\n".join(lines)

    def _repr_svg_(self) -> str:
        text = io.StringIO()
        self.to_figure().savefig(text, format="svg")
        return text.getvalue()

    def save(self, path: StrPath) -> None:
        """Write the figure to a file.

        Args:
            path: The output file, ending in `.svg`, `.png` or `.pdf`.

        Raises:
            InputError: If the suffix is unsupported or the file cannot be written.
        """
        from neurosym_har.support.figures import save_figure

        save_figure(self.to_figure(), path)

    def to_figure(self) -> Figure:
        """Plot the circuit.

        Returns:
            A figure with the network outputs on the left and the query on the right.
        """
        from matplotlib.figure import Figure

        positions = self._compute_layout()
        widths = {gate: _CHAR_WIDTH_IN * max(len(gate.text), len(gate.caption)) + 0.2 for gate in self.depths}
        left = -max(widths[gate] for gate in self.depths if gate.kind == "fact") - 0.15
        right = max(positions[root][0] + widths[root] for root in self.roots) + 0.15
        bottom = max(y for _, y in positions.values()) + 0.4
        figure = Figure(figsize=(right - left, bottom + 0.4))
        axes = figure.add_axes((0, 0, 1, 1), xlim=(left, right), ylim=(bottom, -0.4))
        axes.set_axis_off()
        for gate, (x, y) in positions.items():
            for child in gate.inputs:
                axes.plot([positions[child][0], x], [positions[child][1], y], color="#7a828c", linewidth=0.9)
            axes.text(
                x,
                y,
                f"{gate.text}\n{gate.caption}".strip(),
                ha={"fact": "right", "query": "left"}.get(gate.kind, "center"),
                va="center",
                multialignment="center",
                family="monospace",
                size=9 if gate.caption or gate.kind in ("fact", "query") else 14,
                parse_math=False,
                bbox={
                    "facecolor": _FILL_COLORS[gate.kind],
                    "edgecolor": "#3c434b",
                    "boxstyle": "round,pad=0.35",
                },
            )
        return figure

    def _compute_layout(self) -> dict[Gate, tuple[float, float]]:
        """Position each gate (in inches) at the mean height of its inputs, shifted down to avoid overlaps."""
        max_depth, columns = max(self.depths.values()), defaultdict(list)
        for gate, depth in self.depths.items():
            columns[max_depth if gate.kind == "query" else depth].append(gate)
        positions: dict[Gate, tuple[float, float]] = {}
        for column, gates in sorted(columns.items()):
            preferred_y = {
                gate: mean(positions[child][1] for child in gate.inputs) if gate.inputs else 0.0
                for gate in gates
            }
            y = -_ROW_HEIGHT_IN
            for gate in sorted(gates, key=preferred_y.__getitem__):
                y = max(preferred_y[gate], y + _ROW_HEIGHT_IN)
                positions[gate] = column * _COLUMN_WIDTH_IN, y
        return positions

    def _register_gate(self, gate: Gate) -> int:
        """Add `gate` and its descendants to `depths`, and return its depth."""
        if gate not in self.depths:
            self.depths[gate] = max((self._register_gate(child) + 1 for child in gate.inputs), default=0)
        return self.depths[gate]

    def _make_gate(self, node: SddNode) -> Gate:
        if next(self._gate_counter) > MAX_GATE_COUNT:
            raise InputError(f"The circuit exceeds the limit of {MAX_GATE_COUNT} gates. Draw a subgoal.")
        if choice_match := self._diagram.match_single_choice(node):
            choice, outcomes = choice_match
            values = " or ".join(choice.outcomes[index] for index in outcomes)
            if choice.concept is None:
                return Gate("fact", f"{choice.name} = {values}", node)
            text = f"{choice.name.removesuffix(')')}, {values})"
            is_state = choice.concept.name in INTERNAL_CONCEPT_NAMES
            return Gate("fact", text, node, network="" if is_state else choice.concept.network)
        if not node.is_decision():
            return Gate("fact", "true" if node.is_true() else "false", node)
        products = [self._make_product(*branch) for branch in self._diagram.get_branches(node)]
        return products[0] if len(products) == 1 else Gate("sum", "⊕", node, tuple(products))

    def _make_product(self, prime: SddNode, sub: SddNode) -> Gate:
        gates = [self._get_gate(part) for part in (prime, sub) if not part.is_true()]
        factors = [part for gate in gates for part in (gate.inputs if gate.kind == "product" else [gate])]
        return gates[0] if len(gates) == 1 else Gate("product", "⊗", prime & sub, tuple(factors))
