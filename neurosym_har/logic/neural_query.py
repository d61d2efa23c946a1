"""A goal of any DeepProbLog program, with user-supplied networks, as one batched torch module."""

from collections.abc import Mapping, Sequence
from itertools import accumulate
from typing import Literal

import torch
from problog.logic import Term, Var
from torch import Tensor, nn

from neurosym_har.errors import InputError, format_suggestion
from neurosym_har.logic.circuit import Circuit, LearnableModule, LearnableProbabilities
from neurosym_har.logic.diagram import Diagram
from neurosym_har.logic.grounding import Choice
from neurosym_har.logic.layers import compile_layers
from neurosym_har.logic.program import Program
from neurosym_har.logic.query_parser import parse_goal
from neurosym_har.logic.source import format_unquoted


class NeuralQuery(LearnableModule):
    """A goal such as `addition(A, B, Sum)`, compiled to map input tensors to answer log-probabilities.

    Args:
        program: The program that defines the goal's predicates.
        goal: The text `Goal` or `Goal given Condition`.
        inputs: The variables of `goal` that are bound to tensors, in the order of `forward`'s arguments.
        networks: A module for each declared network name. As in DeepProbLog, it receives the inputs that its
            `nn(...)` lists and returns shape (batch, values), or (batch, 1) for `nn/2`.
        outputs: What the networks return. With `"logits"`, gradients do not vanish when they saturate.

    Attributes:
        answers: For each output column, the values of the other variables as text. Numbers are ascending.
        networks: The networks, as submodules.
        probabilities: The program's `t(p)` parameters.

    Raises:
        InputError: If a network is missing, or `goal`, `inputs` or `outputs` is invalid.
    """

    def __init__(
        self,
        program: Program,
        goal: str,
        inputs: Sequence[str],
        networks: Mapping[str, nn.Module],
        outputs: Literal["probabilities", "logits"] = "probabilities",
    ) -> None:
        super().__init__()
        program.check_networks(networks)
        if outputs not in ("probabilities", "logits"):
            raise InputError(f"outputs must be 'probabilities' or 'logits'; got {outputs!r}.")
        self.program, self.inputs, self.outputs = program, list(inputs), outputs
        self.networks = nn.ModuleDict(networks)
        self.probabilities = LearnableProbabilities(program.learnable_choices)
        self._goal, self._condition = parse_goal(goal)
        names = [str(v) for term in (self._goal, self._condition) if term for v in term.variables()]
        for name in self.inputs:
            if name not in names:
                raise InputError(f"The input {name} is not a goal variable. {format_suggestion(name, names)}")
        self._variables = [v for v in self._goal.variables() if str(v) not in inputs and str(v)[0] != "_"]
        self._circuits: dict[tuple[int, ...], tuple[Circuit, list[Choice]]] = {}
        self._answer_terms: list[tuple[Term, ...]] = []
        self.get_circuit()
        self.answers = [tuple(map(format_unquoted, terms)) for terms in self._answer_terms]

    def get_circuit(self) -> tuple[Circuit, list[Choice]]:
        """Get the circuit for distinct input tensors, without the networks.

        Returns:
            The circuit, and the neural choices whose concatenated log-probabilities are its input.
        """
        aliases = tuple(range(len(self.inputs)))
        return self._circuits.get(aliases) or self._compile_circuit(aliases)

    def forward(self, *batches: Tensor) -> Tensor:
        """Evaluate the networks and the circuit.

        Args:
            *batches: One tensor of shape (batch, ...) for each of `inputs`.

        Returns:
            Log-probabilities of shape (batch, answers).

        Raises:
            InputError: If the number of tensors is wrong, or a network's output has the wrong shape or is
                not a probability distribution.
        """
        if len(batches) != len(self.inputs):
            raise InputError(f"Expected a batch for each of {', '.join(self.inputs)}; got {len(batches)}.")
        # A tensor that is passed twice is one random variable, not two independent ones.
        aliases = tuple(next(i for i, other in enumerate(batches) if other is batch) for batch in batches)
        circuit, choices = self._circuits.get(aliases) or self._compile_circuit(aliases)
        tensors = {Term(name): batch for name, batch in zip(self.inputs, batches, strict=True)}
        columns = [self._run_network(choice, tensors) for choice in choices]
        return circuit(torch.cat(columns, dim=1) if columns else torch.empty(len(batches[0]), 0))

    def _compile_circuit(self, aliases: tuple[int, ...]) -> tuple[Circuit, list[Choice]]:
        """Compile and cache the circuit in which input i is the same tensor as input `aliases[i]`."""
        symbols = {Var(name): Term(self.inputs[i]) for name, i in zip(self.inputs, aliases, strict=True)}
        grounding, condition = self.program.create_grounding(), self._condition or Term("true")
        keys = grounding.ground_bindings(self._goal.apply_term(symbols), self._variables)
        if not self._circuits:
            self._answer_terms = sorted(keys, key=_get_numeric_sort_key) if self._variables else [()]
        bindings = [symbols | dict(zip(self._variables, t, strict=True)) for t in self._answer_terms]
        condition_keys = [grounding.ground_condition(condition.apply_term(binding)) for binding in bindings]
        diagram = Diagram(grounding)
        nodes = [diagram.compile_node(keys.get(terms)) for terms in self._answer_terms]
        layers = compile_layers(diagram, nodes, [*map(diagram.compile_node, condition_keys)])
        choices = list(dict.fromkeys(choice for choice, _ in layers.inputs))
        *starts, column_count = accumulate((len(choice.outcomes) for choice in choices), initial=0)
        offsets = dict(zip(choices, starts, strict=True))
        columns = [offsets[choice] + outcome for choice, outcome in layers.inputs]
        circuit = Circuit(layers, columns, column_count, self.program.learnable_choices)
        circuit.probabilities = self.probabilities
        return self._circuits.setdefault(aliases, (circuit, choices))

    def _run_network(self, choice: Choice, tensors: dict[Term, Tensor]) -> Tensor:
        """Return the log-probabilities (batch, values) that the network of `choice` predicts."""
        assert choice.concept is not None
        name, is_fact = choice.concept.network, choice.concept.statement.heads[0].probability.arity == 2
        output = self.networks[name](*(tensors.get(term, term) for term in choice.inputs))
        output = output[:, None] if is_fact and output.dim() == 1 else output
        width = 1 if is_fact else len(choice.outcomes)
        if output.shape[1:] != (width,):
            raise InputError(f"Expected (batch, {width}) from the network {name}; got {tuple(output.shape)}.")
        if self.outputs == "logits":
            return (torch.cat([output, torch.zeros_like(output)], 1) if is_fact else output).log_softmax(1)
        output = torch.cat([output, 1 - output], 1) if is_fact else output
        if (output < 0).any() or ((output.sum(1) - 1).abs() > 1e-2).any():
            raise InputError(f'{name} did not return probabilities. Add a softmax, or outputs="logits".')
        return output.clamp(min=torch.finfo(output.dtype).tiny).log()


def _get_numeric_sort_key(terms: tuple[Term, ...]) -> list[float]:
    return [term.value if term.is_constant() and not term.is_string() else 0 for term in terms]
