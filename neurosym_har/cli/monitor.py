"""The `monitor` command."""

import hashlib
import json
import socket
from contextlib import ExitStack
from typing import Annotated

import typer

from neurosym_har.cli.live import (
    BaudOption,
    SourceArgument,
    TimeoutOption,
    check_window_count,
    stop_on_signal,
)
from neurosym_har.cli.parameters import FormatOption, ModelArgument, RateOption, RulesOption, StrideOption
from neurosym_har.cli.runner import CommandResult
from neurosym_har.errors import InputError
from neurosym_har.streaming.sources import DEFAULT_BAUD_RATE, DEFAULT_TIMEOUT_S, get_source_name, open_source


def monitor_stream(
    model_path: ModelArgument,
    source: SourceArgument,
    rules: RulesOption = None,
    goals: Annotated[
        list[str] | None,
        typer.Option("--goal", help="Also report this goal, such as 'alarm(X)'. Repeatable."),
    ] = None,
    thresholds: Annotated[
        list[str] | None,
        typer.Option("--threshold", metavar="NAME=P", help="The minimum probability of an activity or goal."),
    ] = None,
    mqtt: Annotated[
        str | None, typer.Option(metavar="URL", help="Publish to mqtt://HOST[:PORT][/DEVICE] or mqtts://...")
    ] = None,
    timeout: TimeoutOption = DEFAULT_TIMEOUT_S,
    idle: Annotated[
        float | None, typer.Option(metavar="S", min=0, help="Exit after this idle timeout.")
    ] = None,
    baud: BaudOption = DEFAULT_BAUD_RATE,
    stride: StrideOption = None,
    rate_hz: RateOption = None,
    format: FormatOption = None,
    as_json: bool = False,
) -> CommandResult:
    """Report activities, goals and signal loss on a live stream, as text, JSON lines or MQTT messages."""
    from neurosym_har.streaming.mqtt import BrokerAddress, MqttPublisher

    name, threshold_by_name = get_source_name(source), dict(map(_parse_threshold, thresholds or []))
    publisher = None if mqtt is None else MqttPublisher(BrokerAddress.from_url(mqtt, _make_device_id(name)))
    with ExitStack() as stack:
        # The source is opened first, so that it buffers the packets that arrive while the model loads.
        chunks = stack.enter_context(open_source(source, baud, idle))

        from neurosym_har.loading import load_model
        from neurosym_har.streaming.live import Live
        from neurosym_har.streaming.monitor import Monitor

        live = Live(
            load_model(model_path).with_rules(rules), stride, rate_hz, format, name, timeout_s=timeout
        )
        monitor = Monitor(live, goals or [], threshold_by_name)
        if publisher:
            stack.enter_context(publisher)
        for _ in live.feed_all(stack.enter_context(stop_on_signal(chunks))):
            messages = monitor.collect_messages()
            if publisher:
                publisher.set_entities(live.model.program.activities, monitor.goals)
                publisher.publish_messages(messages, has_signal=live.stream_s > 0 and not live.is_signal_lost)
            for message in messages:
                print(json.dumps(message.to_record()) if as_json else message, flush=True)
    check_window_count(live)
    # Every line of the output is a message, so no result object follows.
    raise typer.Exit


def _parse_threshold(text: str) -> tuple[str, float]:
    name, _, value = text.rpartition("=")
    try:
        if name.strip():
            return name.strip(), float(value.replace(",", "."))
    except ValueError:
        pass
    raise InputError(f"--threshold must be NAME=P, such as fall=0.9; got {text!r}.")


def _make_device_id(source_name: str) -> str:
    """Return an identifier that is stable across restarts and differs between receivers."""
    return f"csi_{hashlib.sha256(f'{socket.gethostname()} {source_name}'.encode()).hexdigest()[:6]}"
