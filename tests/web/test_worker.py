import signal

import pytest

from neurosym_har.errors import InputError, emit_notice
from neurosym_har.web import worker as worker_module
from neurosym_har.web.worker import Job, Priority, Worker


def raise_error(error):
    raise error


def run_until_idle(worker):
    worker.submit_job(Job("Stopping", lambda: signal.raise_signal(signal.SIGINT), priority=99))
    worker.run_until_stopped()


def test_errors_and_notices_are_reported_and_later_jobs_run():
    messages = []
    worker = Worker(lambda text, kind: messages.append((kind, text)))
    worker.submit_job(Job("Saving", lambda: raise_error(InputError("a.pl: is read-only."))))
    worker.submit_job(Job("Drawing", lambda: 1 / 0))
    worker.submit_job(Job("Reading", lambda: emit_notice("a.npy: has a gap.")))
    run_until_idle(worker)
    assert [kind for kind, _ in messages] == ["error", "error", "note"]
    assert (
        messages[0][1] == "a.pl: is read-only." and "Drawing failed with ZeroDivisionError" in messages[1][1]
    )


def test_job_replaces_the_pending_one_with_its_key_and_commands_run_first():
    worker, calls = Worker(print), []
    worker.submit_job(Job("", lambda: calls.append("old"), Priority.RENDER, "plot"))
    worker.submit_job(Job("", lambda: calls.append("new"), Priority.RENDER, "plot"))
    worker.submit_job(Job("", lambda: calls.append("command")))
    run_until_idle(worker)
    assert calls == ["command", "new"]


def test_slow_background_job_yields_to_a_command_and_restarts(monkeypatch):
    monkeypatch.setattr(worker_module, "SLOW_JOB_S", -1)
    worker, calls = Worker(print), []

    def run_background_job():
        calls.append("start")
        if "command" not in calls:
            worker.submit_job(Job("", lambda: calls.append("command")))
        worker.interrupt_if_needed()
        calls.append("end")

    worker.submit_job(Job("", run_background_job, Priority.BACKGROUND, on_cancel=pytest.fail))
    run_until_idle(worker)
    assert calls == ["start", "command", "start", "end"]
