"""Publishing to a real Mosquitto broker on loopback."""

import getpass
import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import time
from contextlib import contextmanager

import pytest
from paho.mqtt.client import Client
from paho.mqtt.enums import CallbackAPIVersion

from neurosym_har.streaming import mqtt
from neurosym_har.streaming.messages import Message
from neurosym_har.streaming.mqtt import BrokerAddress, MqttPublisher
from tests.streaming.scenes import encode_scene, wait_until

MOSQUITTO = shutil.which("mosquitto") or shutil.which("/usr/sbin/mosquitto")
PREFIX, DISCOVERY_TOPIC = "neurosym_har/hall", "homeassistant/device/hall/config"


class Broker:
    def __init__(self, directory):
        self.directory, self.process = directory, None
        with (
            socket.create_server(("127.0.0.1", 0)) as first,
            socket.create_server(("127.0.0.1", 0)) as second,
        ):
            self.port, self.secure_port = first.getsockname()[1], second.getsockname()[1]
        self.url = f"mqtt://127.0.0.1:{self.port}/hall"

    def start(self, extra_config=""):
        config = f"user {getpass.getuser()}\nper_listener_settings true\n{extra_config}"
        config += f"listener {self.port} 127.0.0.1\nallow_anonymous true\n"
        (self.directory / "mosquitto.conf").write_text(config)
        self.process = subprocess.Popen([MOSQUITTO, "-c", self.directory / "mosquitto.conf"])
        wait_until(self.is_listening)

    def is_listening(self):
        assert self.process.poll() is None
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) == 0

    def stop(self):
        if self.process:
            self.process.kill()
            self.process.wait()

    @contextmanager
    def subscribe(self):
        """Yield a client whose `payloads` lists what each topic has received."""
        client, acknowledgements = Client(CallbackAPIVersion.VERSION2), []
        client.payloads = {}
        client.on_message = lambda _, __, m: client.payloads.setdefault(m.topic, []).append(
            m.payload.decode()
        )
        client.on_subscribe = lambda *_: acknowledgements.append(True)
        client.connect("127.0.0.1", self.port)
        client.subscribe("#", qos=2)
        client.loop_start()
        wait_until(lambda: acknowledgements)
        yield client
        client.disconnect()
        client.loop_stop()


@pytest.fixture
def broker(tmp_path):
    if not MOSQUITTO:
        pytest.skip("needs the Debian package mosquitto")
    yield (broker := Broker(tmp_path))
    broker.stop()


def list_events(client):
    return [json.loads(payload) for payload in client.payloads.get(f"{PREFIX}/messages", [])]


def wait_for_availability(client, state, poll=None):
    def has_state():
        if poll:
            poll()
        return client.payloads.get(f"{PREFIX}/availability", [""])[-1] == state

    wait_until(has_state)


def make_starts(*stream_times_s):
    return [Message("start", stream_s, "fall", probability=1.0) for stream_s in stream_times_s]


def test_command_publishes_discovery_states_and_events(cli, broker, fall_model_path):
    broker.start()
    capture = encode_scene(("idle", 4), ("fall", 2), ("idle", 3))
    with broker.subscribe() as client:
        cli("monitor", fall_model_path, "-", "--goal", "alarm(X)", "--mqtt", broker.url, stdin=capture)
        wait_until(lambda: len(list_events(client)) >= 3)
    event_types = sorted(event["event_type"] for event in list_events(client))
    assert event_types == ["alarm(X)", "fall", "fall_end"]
    with broker.subscribe() as late_client:
        wait_for_availability(late_client, "offline")
        wait_until(lambda: len(late_client.payloads) == 6)
    discovery = json.loads(late_client.payloads[DISCOVERY_TOPIC][0])
    components = discovery["components"]
    assert discovery["device"]["identifiers"] and discovery["origin"]["name"]
    assert len({component["unique_id"] for component in components.values()}) == 5
    assert set(event_types) <= set(components.pop("event")["event_types"])
    states = {key: late_client.payloads[component["state_topic"]] for key, component in components.items()}
    assert states == {
        "activity": ["none"],
        "signal": ["OFF"],
        "activity_fall": ["OFF"],
        "activity_walk": ["OFF"],
    }


def test_restarted_broker_receives_each_queued_message_once(broker, monkeypatch, caplog):
    monkeypatch.setattr(mqtt, "MAX_QUEUED_MESSAGES", 3)
    monkeypatch.setattr(mqtt, "RESUBSCRIBE_WAIT_S", 600)
    broker.start()
    with MqttPublisher(BrokerAddress.from_url(broker.url, "")) as publisher:
        publisher.set_entities(["fall"], [])
        with broker.subscribe() as client:
            publisher.publish_messages(make_starts(1), has_signal=True)
            wait_for_availability(client, "online", publisher.flush)
            wait_until(lambda: list_events(client))
        # A frozen broker receives these messages and never acknowledges them.
        broker.process.send_signal(signal.SIGSTOP)
        os.waitpid(broker.process.pid, os.WUNTRACED)
        publisher.publish_messages(make_starts(2, 3), has_signal=True)
        broker.stop()
        wait_until(lambda: "cannot be reached" in caplog.text, lambda: publisher.flush() or time.sleep(0.02))
        publisher.publish_messages(make_starts(4, 5), has_signal=True)
        broker.start()
        with broker.subscribe() as client:
            wait_for_availability(client, "online", publisher.flush)
            assert not list_events(client), "messages are held until the subscribers have returned"
            client.publish("homeassistant/status", "online")
            wait_until(lambda: publisher.flush() or len(list_events(client)) >= 3)
    assert [event["stream_s"] for event in list_events(client)] == [3, 4, 5]
    assert "oldest messages are dropped" in caplog.text
    assert DISCOVERY_TOPIC in client.payloads and client.payloads[f"{PREFIX}/activities/fall"][0] == "ON"


def test_last_will_marks_a_killed_monitor_offline(broker):
    script = (
        "import sys, time; from neurosym_har.streaming.mqtt import *\n"
        "with MqttPublisher(BrokerAddress.from_url(sys.argv[1], '')) as publisher:\n"
        "    while True: publisher.flush(); time.sleep(0.05)"
    )
    broker.start()
    with (
        broker.subscribe() as client,
        subprocess.Popen([sys.executable, "-c", script, broker.url]) as process,
    ):
        try:
            wait_for_availability(client, "online")
        finally:
            process.kill()
        wait_for_availability(client, "offline")


def test_tls_verifies_the_broker_and_sends_credentials_without_logging_them(
    broker, tmp_path, monkeypatch, caplog
):
    key, certificate, passwords = (tmp_path / name for name in ("key.pem", "certificate.pem", "passwords"))
    request = "openssl req -x509 -newkey ed25519 -nodes -subj /CN=broker -addext subjectAltName=IP:127.0.0.1"
    subprocess.run([*request.split(), "-keyout", key, "-out", certificate], check=True, capture_output=True)
    subprocess.run(["mosquitto_passwd", "-c", "-b", passwords, "sensor", "right-secret"], check=True)
    listener = f"listener {broker.secure_port} 127.0.0.1\n"
    broker.start(f"{listener}certfile {certificate}\nkeyfile {key}\npassword_file {passwords}\n")
    address = BrokerAddress.from_url(f"mqtts://127.0.0.1:{broker.secure_port}/hall", "")
    monkeypatch.setenv(mqtt.USERNAME_VARIABLE, "sensor")
    monkeypatch.setenv(mqtt.PASSWORD_VARIABLE, "wrong-secret")
    with MqttPublisher(address):
        wait_until(lambda: "CERTIFICATE_VERIFY_FAILED" in caplog.text)
    monkeypatch.setenv("SSL_CERT_FILE", str(certificate))
    with MqttPublisher(address):
        wait_until(lambda: "refused the connection" in caplog.text)
    monkeypatch.setenv(mqtt.PASSWORD_VARIABLE, "right-secret")
    with broker.subscribe() as client, MqttPublisher(address) as publisher:
        wait_for_availability(client, "online", publisher.flush)
    assert "-secret" not in caplog.text + str(client.payloads)


@pytest.mark.parametrize(
    "url",
    [
        "mqtt://me:secret@127.0.0.1",
        "mqtt://127.0.0.1:secret",
        "secret://127.0.0.1:1",
        "mqtt://127.0.0.1/secret/+",
    ],
)
def test_invalid_url_is_refused_without_being_printed(cli, url):
    result = cli("monitor", "model.nhar", "-", "--mqtt", url, status=2)
    assert "MQTT URL" in result.stderr and "secret" not in result.output
