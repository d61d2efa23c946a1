"""Unsaved rule text, and conflicts with the rule file."""

import pytest

from neurosym_har.errors import InputError
from neurosym_har.shell import Workbench
from tests.shell.presence_data import RULES, SWAPPED_RULES


def test_edit_is_in_force_and_written_only_on_save(workbench, rules):
    change = workbench.edit_rules(SWAPPED_RULES).change
    assert (change.before.value, change.after.value) == (1, 0.6)
    assert workbench.has_unsaved_rules
    assert rules.read_text() == RULES
    assert workbench.save_rules() == rules
    assert rules.read_text() == SWAPPED_RULES
    assert not workbench.has_unsaved_rules
    assert workbench.refresh() is None


@pytest.mark.parametrize(
    "text", [RULES.replace("fast(X, no)", "fast(X, nope)"), RULES.replace("fast(X, no).", "fast(X, no)")]
)
def test_invalid_edit_reports_line_and_keeps_rules(workbench, text):
    edit = workbench.edit_rules(text)
    assert (edit.change, edit.needs_training) == (None, False)
    assert (edit.findings[0].severity, edit.findings[0].line) == ("error", 13)
    assert workbench.rules_text == RULES


def test_conflict_loses_neither_version(workbench, rules):
    workbench.edit_rules(SWAPPED_RULES)
    rules.write_text(RULES + "% edited elsewhere")
    with pytest.raises(InputError, match="unsaved edits"):
        workbench.refresh()
    assert workbench.has_conflict
    with pytest.raises(InputError, match="was modified"):
        workbench.save_rules()
    assert workbench.save_rules(rules.with_name("other.pl")).read_text() == SWAPPED_RULES
    assert rules.read_text().endswith("elsewhere")
    assert not workbench.has_conflict


def test_bundled_rules_are_never_replaced(workbench):
    with pytest.raises(InputError, match="no file of their own"):
        Workbench(workbench.model, workbench.inference.windows, "presence").save_rules()
