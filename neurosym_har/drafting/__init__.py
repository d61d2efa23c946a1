"""Generates an initial rule file from activity labels, or from a table of activities by concepts."""

from neurosym_har.drafting.drafts import Draft, draft, get_output_kind

__all__ = ["Draft", "draft", "get_output_kind"]
