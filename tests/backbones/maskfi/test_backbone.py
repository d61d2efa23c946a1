from dataclasses import replace

import numpy as np
import pytest
import torch

import neurosym_har as nh
from neurosym_har.backbones.maskfi import MaskFi
from neurosym_har.backbones.maskfi.frames import Frames
from neurosym_har.backbones.maskfi.masking import score_tokens
from neurosym_har.errors import Notice
from neurosym_har.evaluation.scores import score
from neurosym_har.recordings import Signal
from neurosym_har.simulation import Radio, simulate, write_recordings
from neurosym_har.training.pretraining import pretrain
from tests.backbones.maskfi.helpers import (
    make_noise,
    make_ramp_video,
    make_recording,
    make_untrained_backbone,
    select_stream,
)


@pytest.fixture(scope="module")
def pretrained(paired_windows):
    return pretrain(paired_windows, "maskfi", epochs=20)


@pytest.fixture(scope="module")
def held_out_windows():
    """Windows of a second repetition by the same person."""
    recordings = simulate(1, 8, ("run", "wave", "squat"), repetitions=2, radio=Radio(50, 16, 2))[3:]
    return MaskFi.make_windows(recordings, 3.0, 0.5)


@pytest.fixture(scope="module")
def model(paired_windows, pretrained):
    return nh.train("deepprobhar", paired_windows, pretrained, epochs=50)


def test_masked_token_accuracy_exceeds_majority_baseline(pretrained, held_out_windows):
    scores = score_tokens(pretrained, held_out_windows)
    assert list(scores) == ["csi", "keypoints"]
    for stream_scores in scores.values():
        assert stream_scores.accuracy > stream_scores.commonest + 0.05


def test_pretrained_encoder_predicts_camera_tokens_from_csi(pretrained, held_out_windows):
    ((_, records, streams),) = pretrained.prepare_training_frames(held_out_windows).read_batches(
        pretrained.front_end
    )
    inputs = pretrained.convert_records(records, streams)
    expected = pretrained.tokenizer["keypoints"].tokenize(inputs["keypoints"])
    outputs = pretrained.encoder.encode({"csi": inputs["csi"]})["keypoints"]
    predicted = pretrained.encoder.patches["keypoints"].logits(outputs).argmax(2)
    # The recordings are equally long, so an offset of a third selects another activity.
    other_activity = expected.roll(len(expected) // 3, 0)
    assert (predicted == expected).float().mean() > (predicted == other_activity).float().mean() + 0.1


def test_fine_tuning_updates_gru_and_not_encoder(model, pretrained):
    before, after = pretrained.state_dict(), model.backbone.state_dict()
    changed = {name.split(".")[0] for name in before if not torch.equal(before[name], after[name])}
    assert changed == {"gru", "output", "mean", "scale", "tuned_on"}


def test_two_stream_model_classifies_from_either_stream(model, paired_windows, held_out_windows):
    assert score(model, held_out_windows).accuracy > 0.9
    assert score(model, select_stream("keypoints", held_out_windows)).accuracy > 0.9
    assert score(model, select_stream("csi", paired_windows)).accuracy > 0.9


def test_model_tuned_on_csi_reads_only_csi(paired_windows, pretrained, held_out_windows):
    backbone = nh.train(None, select_stream("csi", paired_windows), pretrained, epochs=1).backbone
    assert torch.equal(
        backbone.encode(held_out_windows), backbone.encode(select_stream("csi", held_out_windows))
    )
    with pytest.raises(nh.InputError, match="has no csi at 0 s"):
        backbone.encode(select_stream("keypoints", held_out_windows))


def test_dark_video_falls_back_to_csi_with_notice():
    def make_video_recording(level):
        video = Signal(make_ramp_video(40) + level, 10)
        return replace(
            make_recording(csi=Signal(make_noise(120, 8, 1), 30), video=video), activity=str(level)
        )

    bright, dark = (
        MaskFi.make_windows([make_video_recording(150), make_video_recording(200)]),
        MaskFi.make_windows([make_video_recording(0)]),
    )
    backbone = nh.train(None, bright, "maskfi", pretrain_epochs=0, epochs=1).backbone
    assert not torch.equal(backbone.encode(bright), backbone.encode(select_stream("csi", bright)))
    with pytest.warns(Notice, match="much darker"):
        assert torch.equal(backbone.encode(dark), backbone.encode(select_stream("csi", dark)))


def test_training_accepts_recordings_with_different_streams(paired_windows):
    mixed = (
        select_stream("csi", paired_windows).recordings[0],
        select_stream("keypoints", paired_windows).recordings[1],
        paired_windows.recordings[2],
    )
    windows = MaskFi.make_windows(mixed)
    assert score(nh.train(None, windows, "maskfi", pretrain_epochs=2, epochs=10), windows).accuracy == 1


def test_saved_model_works_in_predict_query_and_audit(cli, model, held_out_windows, tmp_path):
    model.save(tmp_path / "model")
    assert torch.equal(
        nh.load_model(tmp_path / "model").infer(held_out_windows).features,
        model.infer(held_out_windows).features,
    )
    files = tmp_path / "model", write_recordings(held_out_windows.recordings, tmp_path / "later.csv")
    cli("predict", *files, "-o", tmp_path / "out.csv")
    assert len((tmp_path / "out.csv").read_text().splitlines()) == len(held_out_windows) + 1
    best = cli("query", *files, "activity(X, wave)", "--json").json["answers"][0]
    assert best["bindings"]["X"] in held_out_windows.names[held_out_windows.labels == "wave"]
    assert cli("audit", *files, "--json").json["accuracy"] == score(model, held_out_windows).accuracy


@pytest.mark.parametrize("joint", [False, True])
@pytest.mark.parametrize("stream", ["csi", "keypoints"])
def test_shared_frames_are_encoded_once_without_changing_features(paired_windows, stream, joint):
    backbone, batch_sizes = make_untrained_backbone(paired_windows), []
    backbone.preset = replace(backbone.preset, joint=joint)
    backbone.prepare_training_frames(paired_windows)
    backbone.encoder.patches[stream].register_forward_hook(
        lambda _, inputs, __: batch_sizes.append(len(inputs[0]))
    )
    features = backbone.encode(paired_windows)
    assert (len(paired_windows), sum(batch_sizes)) == (3 * 19, 3 * 21)
    assert torch.allclose(backbone.encode(paired_windows[[40, 7]]), features[[40, 7]], atol=1e-4)


def test_paper_preset_matches_published_shapes():
    recording = make_recording(csi=Signal(make_noise(80, 114, 3), 100), video=Signal(make_ramp_video(8), 10))
    windows = MaskFi.make_windows([recording], 0.8)
    backbone = make_untrained_backbone(windows, preset="paper")
    ((_, images, streams),) = Frames(windows, backbone.config, ["csi", "video"]).read_batches(
        backbone.front_end
    )
    assert (images["csi"].shape, images["video"].shape) == ((8, 1, 3 * 114, 10), (8, 3, 224, 224))
    logits = backbone.tokenizer["video"].encoder(backbone.convert_records(images[:1], streams)["video"])
    assert logits.shape == (1, 8192, 14, 14)
    mask_indices = backbone.encoder.sample_mask_indices(streams, 1, torch.Generator())
    assert [len(set(indices[0].tolist())) for indices in mask_indices.values()] == [
        round(0.4 * 57),
        round(0.4 * 196),
    ]


def test_collapsed_codebook_emits_notice():
    blank = make_recording(video=Signal(np.zeros((40, 8, 8, 3), np.uint8), 10))
    with pytest.warns(Notice, match="video codebook has collapsed: 1 of"):
        pretrain(MaskFi.make_windows([blank]), "maskfi", epochs=2)


def test_unknown_preset_raises_input_error(paired_windows):
    with pytest.raises(nh.InputError, match="Did you mean paper"):
        pretrain(paired_windows, "maskfi", preset="papre")


def test_window_with_too_few_packets_raises_input_error(paired_windows):
    with pytest.raises(nh.InputError, match=r"Use --window 0\.27 or longer"):
        pretrain(MaskFi.make_windows(paired_windows.recordings, 0.2), "maskfi")


def test_delayed_fusion_raises_input_error(paired_windows):
    with pytest.raises(nh.InputError, match="one encoder for all antennas"):
        make_untrained_backbone(paired_windows, fusion="delayed")


def test_mismatched_csi_shape_raises_input_error(paired_windows):
    with pytest.raises(nh.InputError, match="has 8 subcarriers and 1 antennas, and the model takes 16 and 2"):
        make_untrained_backbone(paired_windows).encode(
            MaskFi.make_windows([make_recording(csi=Signal(make_noise(200, 8, 1), 50))])
        )
