from neurosym_har.backbones.latents import LatentsBackbone
from neurosym_har.windows.coverage import Coverage


def make_backbone():
    return LatentsBackbone({"groups": [[0]], "shape": [1, 4]})


def test_record_training_accumulates_coverage():
    backbone = make_backbone()
    backbone.record_training(Coverage({"a": [[0, 2]]}))
    backbone.record_training(Coverage({"a": [[1, 3]], "b": [[0, 1]]}))
    assert backbone.seen.spans_s == {"a": [[0, 3]], "b": [[0, 1]]}
    assert not backbone.uses_labels


def test_unlabelled_training_does_not_reset_uses_labels():
    backbone = make_backbone()
    backbone.record_training(Coverage(), uses_labels=True)
    backbone.record_training(Coverage())
    assert backbone.uses_labels
