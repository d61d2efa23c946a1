"""Queries on synthetic log-probabilities, without a model."""

import numpy as np

from neurosym_har.logic.query_solver import solve_query
from neurosym_har.logic.window_data import WindowData


def run_query(program, goal, log_probs, ids=None, successor=None, engine="circuit", timeline=None):
    """Solve `goal`. By default the windows are w0, w1, ..., and none has a successor."""
    log_probs = np.asarray(log_probs.detach() if hasattr(log_probs, "detach") else log_probs)
    ids = np.arange(len(log_probs)) if ids is None else ids
    successor = np.full(len(log_probs), -1) if successor is None else np.array(successor)
    return solve_query(program, goal, WindowData(log_probs, ids, successor, timeline), engine)


def index_by_bindings(answers, ids):
    """Map the variable bindings of each answer to its probability."""
    columns = answers.terms | {name: [f"w{i}" for i in ids[rows]] for name, rows in answers.rows.items()}
    probabilities = enumerate(answers.probabilities.tolist())
    return {tuple(columns[name][i] for name in answers.variables): p for i, p in probabilities}
