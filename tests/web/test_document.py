import pytest

from neurosym_har.errors import InputError
from neurosym_har.web.document import RuleDocument


@pytest.fixture
def document(tmp_path):
    (tmp_path / "rules.pl").write_text("a.")
    return RuleDocument("a.", tmp_path / "rules.pl")


def test_save_refuses_to_replace_a_file_that_changed(document):
    document.text = "mine."
    document.path.write_text("theirs.")
    with pytest.raises(InputError, match="changed on disk"):
        document.save()
    assert document.has_conflict and document.path.read_text() == "theirs."


@pytest.mark.parametrize(
    ("keep_edits", "kept", "copied"), [(True, "mine(", "theirs."), (False, "theirs.", "mine(")]
)
def test_resolving_a_conflict_copies_the_other_version_to_a_new_file(document, keep_edits, kept, copied):
    earlier_copy = document.path.with_name("rules.conflict-1.pl")
    earlier_copy.write_text("earlier.")
    document.text = "mine("
    document.path.write_text("theirs.")
    assert not document.synchronise() and document.has_conflict
    assert document.resolve_conflict(keep_edits).read_text() == copied
    assert document.text == document.path.read_text() == kept and earlier_copy.read_text() == "earlier."
    assert not document.has_conflict and not document.is_modified


def test_equal_edits_on_both_sides_are_no_conflict(document):
    document.text = "b."
    document.path.write_text("b.")
    document.synchronise()
    assert not document.has_conflict and not document.is_modified


def test_deleted_file_keeps_the_text_and_is_written_again(document):
    document.path.unlink()
    assert not document.synchronise()
    document.save()
    assert document.path.read_text() == "a."


def test_save_writes_through_a_symbolic_link(document, tmp_path):
    (tmp_path / "link.pl").symlink_to(document.path)
    linked = RuleDocument("a.", tmp_path / "link.pl")
    linked.text = "b."
    linked.save()
    assert document.path.read_text() == "b."
