"""Publishing of a monitor's messages to an MQTT broker, with Home Assistant's device discovery."""

from __future__ import annotations

import json
import logging
import os
import re
import ssl
import sys
import time
import uuid
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any, Self
from urllib.parse import urlsplit

from neurosym_har.errors import InputError, format_count
from neurosym_har.streaming.messages import Message

if TYPE_CHECKING:
    from paho.mqtt.client import MQTTMessageInfo

USERNAME_VARIABLE, PASSWORD_VARIABLE = "NEUROSYM_HAR_MQTT_USERNAME", "NEUROSYM_HAR_MQTT_PASSWORD"
MAX_QUEUED_MESSAGES = 1000
# A broker discards a message that has no subscriber yet. After an outage, messages are therefore held until
# Home Assistant announces its return, or for this long, which lets subscribers reconnect.
RESUBSCRIBE_WAIT_S = 12.0
CLOSE_TIMEOUT_S = 5.0
_KEEPALIVE_S, _MAX_RECONNECT_DELAY_S = 30, 4
_DEFAULT_PORTS = {"mqtt": 1883, "mqtts": 8883}
_STATUS_TOPIC = "homeassistant/status"
_NO_ACTIVITY = "none"

_logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class BrokerAddress:
    """A broker, and the name of the device on it.

    Attributes:
        host: The broker's host name or address.
        port: The broker's TCP port.
        uses_tls: Whether the connection is encrypted, and the broker's certificate verified.
        device_id: The device's identifier in topics and in Home Assistant.
    """

    host: str
    port: int
    uses_tls: bool
    device_id: str

    @classmethod
    def from_url(cls, url: str, default_device_id: str) -> Self:
        """Parse a URL. No error quotes it, because it may contain a password.

        Args:
            url: `mqtt://HOST[:PORT][/DEVICE]`, or `mqtts://...` for TLS.
            default_device_id: The device's name if the URL has none.

        Returns:
            The address.

        Raises:
            InputError: If the URL is malformed or contains credentials.
        """
        if "@" in url:
            raise InputError(
                "The MQTT URL contains credentials, which other users can read in the process list. Set "
                f"{USERNAME_VARIABLE} and {PASSWORD_VARIABLE} instead."
            )
        try:
            parts = urlsplit(url)
            port, device_id = parts.port or _DEFAULT_PORTS[parts.scheme], parts.path.strip("/")
            is_valid = (
                parts.scheme in _DEFAULT_PORTS
                and not (parts.query or parts.fragment)
                and _encode_id(device_id) == device_id
            )
        except ValueError, KeyError:
            is_valid = False
        if not is_valid or not parts.hostname:
            raise InputError(
                "The MQTT URL must be mqtt://HOST[:PORT][/DEVICE], or mqtts://... for TLS. DEVICE may "
                "contain ASCII letters, digits, - and _."
            )
        return cls(parts.hostname, port, parts.scheme == "mqtts", device_id or _encode_id(default_device_id))


class MqttPublisher:
    """A context manager that publishes messages and entity states, and queues messages during an outage.

    It connects and reconnects in the background, so an unreachable broker never blocks the monitor.

    Args:
        address: The broker and the device's name.

    Raises:
        InputError: If paho-mqtt is not installed.
    """

    def __init__(self, address: BrokerAddress) -> None:
        if not find_spec("paho"):
            raise InputError('--mqtt needs paho-mqtt. In a clone, run: pip install ".[mqtt]"')
        self._address, self._prefix = address, f"neurosym_har/{address.device_id}"
        self._queue: deque[str] = deque(maxlen=MAX_QUEUED_MESSAGES)
        self._activities: Sequence[str] = ()
        self._goals: Sequence[str] = ()
        self._removed_activities: set[str] = set()
        self._active_activities: set[str] = set()
        self._has_signal = self._has_overflowed = False
        # The retained payloads that the broker has, by topic. A new connection starts with none.
        self._retained: dict[str, str] = {}
        self._hold_until_s, self._last_problem = 0.0, ""
        # The messages that the broker has not acknowledged yet, each with paho's delivery status.
        self._in_flight: list[tuple[str, MQTTMessageInfo]] = []

    def __enter__(self) -> Self:
        self._start_client()
        return self

    def __exit__(self, *_: object) -> None:
        """Deliver the queue if the broker is reachable within `CLOSE_TIMEOUT_S`, and go offline."""
        deadline_s, self._has_signal = time.monotonic() + CLOSE_TIMEOUT_S, False
        while True:
            self._hold_until_s = 0.0
            self.flush()
            if not (self._queue or self._in_flight) or time.monotonic() > deadline_s:
                break
            time.sleep(0.05)
        client = self._client
        if client.is_connected():
            delivery = client.publish(f"{self._prefix}/availability", "offline", qos=1, retain=True)
            if not delivery.rc:
                delivery.wait_for_publish(CLOSE_TIMEOUT_S)
        if count := len(self._queue) + len(self._in_flight):
            _logger.warning("%s: %s not delivered.", self._describe_broker(), format_count(count, "message"))
        client.disconnect()
        client.loop_stop()

    def set_entities(self, activities: Sequence[str], goals: Sequence[str]) -> None:
        """Declare the activities and goals that Home Assistant should show.

        Args:
            activities: The activities of the active rules. The entities of earlier ones are removed.
            goals: The monitored goals.
        """
        self._removed_activities = {*self._removed_activities, *self._activities} - {*activities}
        self._activities, self._goals = activities, goals

    def publish_messages(self, messages: Sequence[Message], has_signal: bool) -> None:
        """Queue `messages`, update the entity states, and send what the connection allows.

        Call it regularly, also without messages. A full queue drops its oldest message.

        Args:
            messages: The monitor's new messages.
            has_signal: Whether usable packets are arriving.
        """
        self._has_signal = has_signal
        for message in messages:
            if message.type == "start" and message.activity:
                self._active_activities.add(message.activity)
            elif message.type == "end":
                self._active_activities -= {message.activity}
            if len(self._queue) == self._queue.maxlen and not self._has_overflowed:
                self._has_overflowed = True
                _logger.warning(
                    "%s: the queue is full, so the oldest messages are dropped.", self._describe_broker()
                )
            record = message.to_record() | {"event_type": _get_event_type(message), "id": uuid.uuid4().hex}
            self._queue.append(json.dumps(record))
        self.flush()

    def flush(self) -> None:
        """Send the changed states and then the queued messages, if the broker is connected."""
        self._in_flight = [
            (text, sent) for text, sent in self._in_flight if sent.rc or not sent.is_published()
        ]
        if self._is_client_stopped:
            # The old client would resend on reconnection at once, before the subscribers have returned.
            self._client.loop_stop()
            self._queue = deque([*(text for text, _ in self._in_flight), *self._queue], MAX_QUEUED_MESSAGES)
            self._in_flight = []
            self._start_client()
        if not self._client.is_connected():
            return
        retained = self._retained
        for topic, payload in self._build_retained_payloads().items():
            if retained.get(topic) != payload:
                self._client.publish(topic, payload, qos=1, retain=True)
                retained[topic] = payload
        while self._queue and time.monotonic() >= self._hold_until_s and self._client.is_connected():
            text, self._has_overflowed = self._queue.popleft(), False
            self._in_flight.append((text, self._client.publish(f"{self._prefix}/messages", text, qos=1)))

    def _start_client(self) -> None:
        from paho.mqtt.client import Client
        from paho.mqtt.enums import CallbackAPIVersion

        self._client = client = Client(CallbackAPIVersion.VERSION2, f"neurosym_har-{uuid.uuid4().hex[:10]}")
        self._has_connected = self._is_client_stopped = False
        client.username_pw_set(os.environ.get(USERNAME_VARIABLE) or None, os.environ.get(PASSWORD_VARIABLE))
        if self._address.uses_tls:
            client.tls_set_context(ssl.create_default_context())
        client.will_set(f"{self._prefix}/availability", "offline", qos=1, retain=True)
        client.reconnect_delay_set(1, _MAX_RECONNECT_DELAY_S)
        client.on_connect, client.on_disconnect = self._handle_connect, self._handle_disconnect
        client.on_connect_fail = lambda *_: self._report_problem(f"cannot be reached ({sys.exception()})")
        client.on_message = self._handle_status
        client.connect_async(self._address.host, self._address.port, _KEEPALIVE_S)
        client.loop_start()

    def _build_retained_payloads(self) -> dict[str, str]:
        def format_switch(is_on: bool) -> str:
            return "ON" if is_on else "OFF"

        active = [name for name in self._activities if name in self._active_activities]
        return {
            f"homeassistant/device/{self._address.device_id}/config": json.dumps(self._build_discovery()),
            f"{self._prefix}/availability": "online",
            f"{self._prefix}/signal": format_switch(self._has_signal),
            f"{self._prefix}/activity": ", ".join(active) or _NO_ACTIVITY,
            **{self._get_activity_topic(name): format_switch(name in active) for name in self._activities},
        }

    def _build_discovery(self) -> dict[str, Any]:
        prefix, device_id = self._prefix, self._address.device_id
        end_types = [f"{name}_end" for name in self._activities]
        event_types = [*self._activities, *end_types, *self._goals, "signal_lost", "signal_restored"]
        components: dict[str, dict[str, Any]] = {
            "activity": {"platform": "sensor", "name": "Activity", "state_topic": f"{prefix}/activity"},
            "signal": {
                "platform": "binary_sensor",
                "name": "Signal",
                "device_class": "connectivity",
                "state_topic": f"{prefix}/signal",
            },
            "event": {
                "platform": "event",
                "name": "Event",
                "state_topic": f"{prefix}/messages",
                "event_types": [*dict.fromkeys(event_types)],
            },
        }
        for name in self._activities:
            sensor = {
                "platform": "binary_sensor",
                "name": name,
                "state_topic": self._get_activity_topic(name),
            }
            components[f"activity_{_encode_id(name)}"] = sensor
        for key, component in components.items():
            component["unique_id"] = f"neurosym_har_{device_id}_{key}"
        # A component that has only its platform is removed.
        for name in sorted(self._removed_activities):
            components[f"activity_{_encode_id(name)}"] = {"platform": "binary_sensor"}
        return {
            "device": {"name": device_id, "identifiers": [f"neurosym_har_{device_id}"]},
            "origin": {"name": "neurosym_har"},
            "availability_topic": f"{prefix}/availability",
            "qos": 1,
            "components": components,
        }

    def _get_activity_topic(self, activity: str) -> str:
        return f"{self._prefix}/activities/{_encode_id(activity)}"

    # The handlers run on paho's network thread.

    def _handle_connect(
        self, client: Any, _userdata: Any, _flags: Any, reason: Any, _properties: Any
    ) -> None:
        if reason.is_failure:
            fix = f"Check {USERNAME_VARIABLE} and {PASSWORD_VARIABLE}"
            self._report_problem(f"refused the connection ({reason}). {fix}")
            return
        self._retained, self._has_connected = {}, True
        if self._last_problem:
            _logger.warning("%s: connected.", self._describe_broker())
        self._last_problem, self._hold_until_s = (
            "",
            time.monotonic() + RESUBSCRIBE_WAIT_S * bool(self._last_problem),
        )
        client.subscribe(_STATUS_TOPIC)

    def _handle_disconnect(
        self, client: Any, _userdata: Any, _flags: Any, reason: Any, _properties: Any
    ) -> None:
        if reason.is_failure and not self._last_problem:
            self._report_problem("the connection was lost")
        if self._has_connected and not self._is_client_stopped:
            self._is_client_stopped = True
            client.disconnect()

    def _handle_status(self, _client: Any, _userdata: Any, message: Any) -> None:
        if message.payload == b"online" and not message.retain:
            self._retained, self._hold_until_s = {}, 0.0

    def _report_problem(self, problem: str) -> None:
        self._hold_until_s = float("inf")
        if problem != self._last_problem:
            self._last_problem = problem
            _logger.warning(
                "%s: %s. Messages are queued until it connects.", self._describe_broker(), problem
            )

    def _describe_broker(self) -> str:
        return f"MQTT broker {self._address.host}:{self._address.port}"


def _get_event_type(message: Message) -> str:
    if message.type == "end":
        return f"{message.activity}_end"
    return message.activity or message.goal or message.type


def _encode_id(name: str) -> str:
    """Replace each character that Home Assistant's identifiers exclude by its code point, as in `caf-e9-`."""
    return re.sub(r"[^a-zA-Z0-9_-]", lambda match: f"-{ord(match[0]):x}-", name)
