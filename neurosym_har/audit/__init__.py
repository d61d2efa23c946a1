"""The audit: tests of concept validity, checks for leakage and confounds, and baselines."""

from neurosym_har.audit.pipeline import evaluate
from neurosym_har.audit.record import AuditFinding
from neurosym_har.audit.result import Audit

__all__ = ["Audit", "AuditFinding", "evaluate"]
