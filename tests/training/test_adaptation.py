"""Adaptation to a new person, on synthetic clips and on Gaussian features."""

import numpy as np
import pytest
import torch

import neurosym_har as nh
from neurosym_har.model.replay_buffer import ReplayBuffer
from neurosym_har.training.domain_shift import estimate_class_shifts, merge_domains
from neurosym_har.training.pseudo_labels import assign_pseudo_labels
from tests.training.synthetic_clips import MOVEMENTS, STILL, TRAINED_MOVEMENTS, make_clips, make_program

NEW_PERSON = {"amplitude": 2.5, "moving_s": (0, 12)}
CLASS_NAMES, CLASS_MEANS = np.array(list("abcdef"), object), torch.eye(6, 32)
# It is large enough that the source's classifier takes many clips of other classes for class a.
DOMAIN_SHIFT = 0.9 * CLASS_MEANS[0] + torch.eye(32)[-1]


def make_buffer(clip_counts, shift=0.0, seed=0):
    """Create `clip_counts[i]` clips of class i, with one window each."""
    indices = np.repeat(np.arange(len(clip_counts)), clip_counts)
    noise = 0.1 * torch.randn(len(indices), 32, generator=torch.Generator().manual_seed(seed))
    clips = np.arange(len(indices))
    return ReplayBuffer(
        CLASS_MEANS[indices] + shift + noise, CLASS_NAMES[indices], clips, clips % 5, clips % 2
    )


def predict_pseudo_labels(clip_counts):
    """Return the pseudo-labelled windows of a shifted domain, and the true labels."""
    target = make_buffer(clip_counts, DOMAIN_SHIFT, seed=1)
    expected_labels, target.labels[:] = target.labels.copy(), ""
    return assign_pseudo_labels(make_buffer([40] * 6), target, np.zeros(len(target), int)), expected_labels


@pytest.fixture(scope="module")
def base_path(tmp_path_factory):
    path = tmp_path_factory.mktemp("adaptation") / "base.nhar"
    nh.train(make_program(TRAINED_MOVEMENTS), make_clips(TRAINED_MOVEMENTS, 5)).save(path)
    return path


@pytest.fixture(scope="module")
def model(base_path):
    return nh.load_model(base_path)


@pytest.fixture(scope="module")
def enrolment_clips():
    return make_clips(TRAINED_MOVEMENTS, 1, 600, **NEW_PERSON)


@pytest.fixture(scope="module")
def enrolled_model(model, enrolment_clips):
    return nh.adapt(model.with_rules(make_program(MOVEMENTS)), enrolment_clips)


def compute_correct_fraction(model):
    """Return the fraction of the new person's later clips whose printed answer is the label."""
    table = model.predict_clips(make_clips(TRAINED_MOVEMENTS, 2, 400, **NEW_PERSON))
    return (table.activity == table.label).mean()


def test_enrolment_answers_the_new_persons_clips(model, enrolled_model):
    assert compute_correct_fraction(enrolled_model) > 0.9 > compute_correct_fraction(model)


def test_enrolment_keeps_the_accuracy_on_the_source(enrolled_model):
    assert nh.score(enrolled_model, make_clips(TRAINED_MOVEMENTS, 2, 700)).clip_accuracy == 1


def test_enrolment_clips_are_marked_as_leaking(enrolled_model, enrolment_clips):
    assert nh.score(enrolled_model, enrolment_clips).leaking


def test_unlabelled_clips_improve_the_answers_and_are_stored_as_adapted(model, tmp_path):
    clips = make_clips(TRAINED_MOVEMENTS + TRAINED_MOVEMENTS[:2], 3, 300, is_labelled=False, **NEW_PERSON)
    nh.adapt(model, clips).save(tmp_path / "adapted.nhar")
    adapted = nh.load_model(tmp_path / "adapted.nhar")
    assert compute_correct_fraction(adapted) > 0.9
    windows = adapted.windows(clips)
    assert adapted.state.adapted.overlaps(windows).all() and not adapted.seen.overlaps(windows).any()


@pytest.mark.parametrize("movements", [[STILL], MOVEMENTS[:1], MOVEMENTS[1:3]])
def test_unlabelled_clips_of_few_activities_leave_the_model_unchanged(model, movements):
    with pytest.warns(nh.Notice, match="unchanged"):
        adapted = nh.adapt(model, make_clips(movements, 6, 500, is_labelled=False, amplitude=0.7))
    assert adapted.state is model.state


@pytest.mark.filterwarnings("ignore::neurosym_har.Notice")
def test_adapted_model_does_not_overwrite_any_base_file(model, enrolled_model, base_path, tmp_path):
    still_clips, content = make_clips([STILL], 1, is_labelled=False), base_path.read_bytes()
    unchanged_model = nh.adapt(model.with_rules(make_program(MOVEMENTS)), still_clips)
    chained_model = nh.adapt(enrolled_model, make_clips(TRAINED_MOVEMENTS[:1], 1, 800))
    (link_path := tmp_path / "link.nhar").symlink_to(base_path)
    for derived in enrolled_model, unchanged_model, chained_model, enrolled_model.with_rules(model.program):
        for path in base_path, link_path:
            with pytest.raises(nh.InputError, match="is an input"):
                derived.save(path)
    assert base_path.read_bytes() == content


@pytest.mark.filterwarnings("ignore::neurosym_har.Notice")
def test_adapted_model_does_not_overwrite_the_file_that_its_base_was_saved_to(model, tmp_path):
    base, path = nh.Model(model.state), tmp_path / "saved.nhar"
    base.save(path)
    base.save(path)
    with pytest.raises(nh.InputError, match="is an input"):
        nh.adapt(base.with_rules(model.program), make_clips([STILL], 1, is_labelled=False)).save(path)


def test_pseudo_labels_are_correct_for_uneven_proportions():
    pseudo_labelled, expected_labels = predict_pseudo_labels([4, 14, 6, 12, 8, 10])
    assert pseudo_labelled.labels.tolist() == expected_labels.tolist()


@pytest.mark.parametrize("clip_counts", [[1], [0, 40], [0, 0, 20, 20]])
def test_few_classes_get_no_pseudo_labels(clip_counts):
    assert not predict_pseudo_labels(clip_counts)[0]


def test_class_shift_is_shrunk_less_with_more_clips():
    source = make_buffer([40] * 6)
    errors = [
        (estimate_class_shifts(source, make_buffer([count] * 6, DOMAIN_SHIFT, 1)) - DOMAIN_SHIFT).norm(dim=1)
        for count in (1, 100)
    ]
    assert errors[1].max() < 0.15 < errors[0].min()


def test_merged_buffer_keeps_the_source_and_holds_out_copies_with_it():
    source = make_buffer([10] * 6)
    merged = merge_domains(source, make_buffer([1] * 6, DOMAIN_SHIFT, 1))
    original, copy = merged[: len(source)], merged[len(source) : 2 * len(source)]
    assert torch.equal(original.features, source.features)
    assert (copy.features - source.features).mean(0) @ DOMAIN_SHIFT > 0.8 * DOMAIN_SHIFT.square().sum()
    assert (copy.groups == original.groups).all() and (copy.folds == original.folds).all()


def test_new_activity_is_oversampled_to_the_size_of_the_others():
    merged = merge_domains(make_buffer([10] * 5), make_buffer([5] * 6, DOMAIN_SHIFT, 1))
    assert np.unique(merged.labels, return_counts=True)[1].tolist() == [40] * 6
