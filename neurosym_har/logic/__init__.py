"""Compilation of ProbLog rule files to exact circuits. Only the circuit modules import torch."""

from neurosym_har.logic.declarations import Concept
from neurosym_har.logic.program import Program, load_program, parse_program
from neurosym_har.logic.source import RuleError

__all__ = ["Concept", "Program", "RuleError", "load_program", "parse_program"]
