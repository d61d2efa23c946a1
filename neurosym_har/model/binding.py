"""The mapping between a program's concept values and the outputs of the concept networks."""

from collections.abc import Mapping
from itertools import accumulate

from neurosym_har.errors import InputError, format_suggestion
from neurosym_har.logic import Concept, Program


def get_output_sizes(program: Program) -> dict[str, int]:
    """Return the number of outputs of each network. Concepts that name the same network share it."""
    return {concept.network: len(concept.values) for concept in program.concepts}


def index_by_network[T](program: Program, values_by_name: Mapping[str, T]) -> dict[int, T]:
    """Replace each key, the name of a network or of its concept, by the index of that network."""
    if not isinstance(values_by_name, Mapping):
        raise InputError('networks maps names to torch modules, as in networks={"legs": module}.')
    networks = list(get_output_sizes(program))
    indices = {concept.name: networks.index(concept.network) for concept in program.concepts}
    indices |= {network: index for index, network in enumerate(networks)}
    for name in values_by_name:
        if name not in indices:
            suggestion = format_suggestion(name, indices)
            raise InputError(f"{program.name}: has no concept or network {name}. {suggestion}")
    return {indices[name]: value for name, value in values_by_name.items()}


def find_trained_concept(concept: Concept, trained_program: Program) -> Concept | None:
    """Return the concept of `trained_program` with the same name and the same values in any order."""
    signature = concept.name, sorted(concept.values)
    return next((c for c in trained_program.concepts if (c.name, sorted(c.values)) == signature), None)


def bind_outputs(program: Program, trained_program: Program) -> list[int]:
    """For each column of `program`, return its output index among the networks of `trained_program`."""
    sizes = get_output_sizes(trained_program)
    offsets = dict(zip(sizes, accumulate(sizes.values(), initial=0), strict=False))
    output_indices = []
    for concept in program.concepts:
        if (trained := find_trained_concept(concept, trained_program)) is None:
            trained_values = {c.name: ", ".join(c.values) for c in trained_program.concepts}
            cause = format_suggestion(concept.name, trained_values)
            if concept.name in trained_values:
                cause = f"The model learned it with the values [{trained_values[concept.name]}]."
            raise InputError(
                f"{program.name}, line {concept.line}: the concept {concept.name} is untrained. {cause} "
                "To learn it and keep the others, run train with these rules and --start MODEL."
            )
        output_indices += [offsets[trained.network] + trained.values.index(v) for v in concept.values]
    return output_indices
