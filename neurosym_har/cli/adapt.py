"""The `adapt` command."""

from neurosym_har.cli.parameters import (
    DataArgument,
    FormatOption,
    ModelArgument,
    ModelOutputOption,
    RateOption,
    RulesOption,
    SeedOption,
    StrideOption,
)
from neurosym_har.cli.runner import CommandResult
from neurosym_har.support.outputs import check_output


def adapt_model(
    model_path: ModelArgument,
    data: DataArgument,
    output: ModelOutputOption,
    rules: RulesOption = None,
    stride: StrideOption = None,
    seed: SeedOption = 0,
    rate_hz: RateOption = None,
    format: FormatOption = None,
) -> CommandResult:
    """Adapt a model to a new subject or room, from one labelled clip of each activity or without labels."""
    check_output(output, "model", [model_path, data, rules])

    import neurosym_har as nh

    model = nh.load_model(model_path).with_rules(rules)
    windows = model.windows(data, stride, rate_hz=rate_hz, format=format)
    adapted_model = nh.adapt(model, windows, seed=seed)
    adapted_model.save(output)
    labelled_count = int((windows.labels != "").sum())
    record = {
        "adapted": adapted_model.state is not model.state,
        "windows": len(windows),
        "labelled_windows": labelled_count,
    }
    action = "Adapted to" if record["adapted"] else "The model is unchanged by"
    summary = f"{action} {len(windows):,} windows, of which {labelled_count:,} have labels.\nWrote {output}"
    return CommandResult({**record, "model": str(output)}, lambda: print(summary))
