"""The `workbench` command in Chromium. The tests share one server and one page, and restore their state."""

import http.client
import os
import re
import signal
import socket
from types import SimpleNamespace
from urllib.parse import urlsplit

import numpy as np
import pandas as pd
import pytest
from playwright.sync_api import expect

import neurosym_har as nh
from tests.web.harness import CHROMIUM, get_editor_text, open_page, replace_in_editor, run_goal, run_server

pytestmark = pytest.mark.skipif(not CHROMIUM, reason="needs Chromium on PATH")
expect.set_options(timeout=40_000)

MARKUP = "<img src=x onerror=alert(1)>{{7+7}}"
RULES = f"""% </script>{MARKUP}`${{alert(1)}}`
nn(pace_net, [X], V, [slow, fast]) :: pace(X, V).
nn(legs_net, [X], V, [still, step, bend]) :: legs(X, V).
nn(body_net, [X], V, [level, rises]) :: body(X, V).
intended(gaps).
activity(X, walk) :- pace(X, slow), legs(X, step), body(X, level).
activity(X, run) :- pace(X, fast), legs(X, step), body(X, level).
activity(X, jump) :- pace(X, fast), legs(X, bend), body(X, rises).
activity(X, sit) :- pace(X, slow), legs(X, still), body(X, level).
activity(X, squat) :- pace(X, slow), legs(X, bend), body(X, level).
"""
# The centre of each activity's latents encodes its values: fast, step, bend and rises.
CENTRES = {
    "walk": (0, 1, 0, 0),
    "run": (1, 1, 0, 0),
    "jump": (1, 0, 1, 1),
    "sit": (0, 0, 0, 0),
    "squat": (0, 0, 1, 0),
}
WEBSOCKET_PATH = "/_nicegui_ws/socket.io/?EIO=4&transport=websocket"
WEBSOCKET_HEADERS = {
    "Connection": "Upgrade",
    "Upgrade": "websocket",
    "Sec-WebSocket-Version": "13",
    "Sec-WebSocket-Key": "A" * 22 + "==",
}


def write_data(directory):
    """Write files of latents. Subject p3 is held out, and has a run that is labelled as a walk."""
    rng, rows = np.random.default_rng(0), []
    clips = [(f"{name}_{subject}", name, name, subject) for subject in ("p1", "p2", "p3") for name in CENTRES]
    for stem, activity, label, subject in [*clips, (f"={MARKUP}", "run", "walk", "p3")]:
        np.save(directory / f"{stem}.npy", rng.normal(CENTRES[activity], 0.08, (40, 1, 4)))
        rows.append((f"{stem}.npy", label, subject, 5, 1))
    table = pd.DataFrame(rows, columns=["latents", "activity", "subject", "rate_hz", "window_s"])
    table.to_csv(directory / "all.csv", index=False)
    table[table.subject != "p3"].to_csv(directory / "train.csv", index=False)


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    directory = tmp_path_factory.mktemp("web")
    write_data(directory)
    rules, model = directory / "rules.pl", directory / "model.nhar"
    rules.write_text(RULES)
    nh.train(rules, directory / "train.csv").save(model)
    environment = os.environ | {"NEUROSYM_HAR_GROUNDING_SECONDS": "300"}
    with run_server(
        model, directory / "all.csv", "--rules", rules, cwd=directory, env=environment
    ) as started:
        yield SimpleNamespace(
            process=started[0], url=started[1], directory=directory, rules=rules, model=model
        )


@pytest.fixture(scope="module")
def shared_page(server):
    problems, origin = [], server.url.partition("?")[0]
    with open_page() as page:
        page.on("pageerror", problems.append)
        page.on("dialog", problems.append)
        page.on("console", lambda message: message.type == "error" and problems.append(message.text))
        page.on("request", lambda item: item.url.startswith((origin, "blob:")) or problems.append(item.url))
        page.goto(server.url)
        yield page, problems


@pytest.fixture
def page(shared_page):
    """The page on its Why tab. A script error, a dialog or a request to another origin fails the test."""
    page, problems = shared_page
    page.get_by_role("tab", name="Why").click()
    yield page
    if get_editor_text(page) != RULES:
        paste_rules(page, RULES)
        page.keyboard.press("Control+s")
        expect(page.locator(".effect")).to_contain_text("An edit takes effect")
    page.evaluate("document.querySelectorAll('.q-notification').forEach(item => item.hidden = true)")
    assert [problems.pop() for _ in problems[:]] == []


def paste_rules(page, text):
    page.locator(".cm-content").press("Control+a")
    page.keyboard.insert_text(text)


def select_best_window(page, activity):
    """Click the first unseen answer for `activity`, and return its window's name."""
    goal = f"activity(X, {activity}), label(X, {activity}), \\+ seen(X)"
    run_goal(page, goal)
    row = page.locator(".answers tbody tr").first
    expect(row).to_contain_text(f"{activity}_p3.npy")
    window = row.get_attribute("data-window")
    row.click()
    expect(page.locator(".selection .window")).to_have_text(window)
    return window


def request_status(server, path, **headers):
    connection = http.client.HTTPConnection(urlsplit(server.url).netloc, timeout=30)
    connection.request("GET", path, headers=headers)
    return connection.getresponse().status


def test_keystrokes_change_the_answers_and_the_scores(page, server):
    select_best_window(page, "walk")
    expect(page.locator(".selection .answer")).to_have_text("walk")
    top_probability = page.locator(".answers .meter").first.inner_text()
    replace_in_editor(page, "level", "rises", after="walk")
    expect(page.locator(".selection .answer")).to_have_text("unknown")
    expect(page.locator(".scores")).to_contain_text("0.833 →")
    expect(page.locator(".effect")).to_contain_text("walk → unknown")
    expect(page.locator(".answers .meter").first).not_to_have_text(top_probability)
    assert server.rules.read_text() == RULES


def test_broken_rules_are_marked_at_their_line_and_the_last_valid_rules_stay(page):
    replace_in_editor(page, "fast", "fasst", after="X, run")
    expect(page.locator(".cm-line.finding-error")).to_contain_text("fasst")
    expect(page.locator(".effect")).to_contain_text("The rules have errors")
    select_best_window(page, "run")
    expect(page.locator(".selection .answer")).to_have_text("run")


def test_reloading_keeps_unsaved_edits_and_their_findings(page):
    replace_in_editor(page, "fast", "fasst", after="X, run")
    expect(page.locator(".cm-line.finding-error")).to_contain_text("fasst")
    page.reload()
    expect(page.locator(".cm-line.finding-error")).to_contain_text("fasst")
    assert get_editor_text(page) == RULES.replace("pace(X, fast)", "pace(X, fasst)", 1)


def test_external_edit_appears_and_a_conflict_keeps_both_versions(page, server):
    server.rules.write_text("% first\n" + RULES)
    expect(page.locator(".cm-content")).to_contain_text("% first")
    replace_in_editor(page, "first", "mine")
    expect(page.locator(".rule_file")).to_contain_text("unsaved")
    server.rules.write_text("% theirs\n" + RULES)
    page.get_by_role("button", name="Save my edits").click()
    expect(page.locator(".rule_file")).not_to_contain_text("unsaved")
    assert server.rules.read_text() == "% mine\n" + RULES
    assert (server.directory / "rules.conflict-1.pl").read_text() == "% theirs\n" + RULES


def test_goal_is_completed_and_its_answer_selected_by_keyboard(page):
    goal = page.get_by_label("Goal")
    goal.fill("activity(X, ju")
    expect(page.locator(".completions button")).to_have_text(["jump"])
    goal.press("Tab")
    page.keyboard.type(")\n")
    expect(page.locator(".answers tbody tr").first).to_contain_text("jump_p")
    for _ in "CSV", "answers", "spans", "first answer":
        page.keyboard.press("Tab")
    window = page.locator(".answers tbody button:focus").inner_text()
    page.keyboard.press("Enter")
    expect(page.locator(".selection .window")).to_have_text(window)
    expect(page.get_by_role("combobox")).to_have_value(re.compile("jump_p"))


def test_answers_and_spans_download_as_csv(page):
    run_goal(page, "activity(X, sit)")
    expect(page.locator(".answers tbody tr").first).to_contain_text("sit_p")
    tables = []
    for name in "3 spans", "answers":
        page.locator(".switch").get_by_role("button", name=name).click()
        with page.expect_download() as download:
            page.get_by_role("button", name="CSV").click()
        tables.append(pd.read_csv(download.value.path()))
    spans, answers = tables
    assert spans.file.str.contains("sit_p").tolist() == [True] * 3
    assert (answers.probability >= 0.5).sum() == spans.windows.sum() > 50


def test_invalid_goal_shows_its_error(page):
    run_goal(page, "activity(X, wlak)")
    expect(page.locator(".answers .error")).to_contain_text("Did you mean walk?")


def test_slow_goal_can_be_cancelled(page):
    run_goal(page, "between(1, 90000, A), between(1, 90000, B), A + B < 0")
    expect(page.get_by_role("status").first).to_contain_text("Solving the goal")
    page.get_by_role("button", name="Cancel").click()
    expect(page.locator(".answers")).to_contain_text("cancelled")
    select_best_window(page, "jump")


def test_clicking_a_moment_selects_its_window_and_zooming_redraws(page):
    select_best_window(page, "sit")
    plot = page.locator(".nicegui-echart")
    x = plot.evaluate("element => getElement(element).chart.convertToPixel({ xAxisIndex: 0 }, 4.5)")
    plot.click(position={"x": x, "y": 30})
    expect(page.locator(".selection")).to_contain_text("4.0–5.0 s")
    page.get_by_label("Zoom in").click()
    option = "getElement(document.querySelector('.nicegui-echart')).chart.getOption()"
    page.wait_for_function(f"{option}.series[0].data[0][0] > 0")
    signal_rows, span_rows, concept_rows, selection_rows, *_ = page.evaluate(
        f"{option}.series.map(s => s.data)"
    )
    assert page.evaluate(f"{option}.dataZoom[0].endValue") == pytest.approx(5.6)
    assert signal_rows[0][:2] == concept_rows[0][:2] == pytest.approx([3.4, 5.6])
    assert [row[2:4] for row in span_rows] == [[0, "sit"], [1, "sit"]] and selection_rows == [[4, 5]]


def test_correction_changes_the_answer_and_is_saved(page, server):
    window = select_best_window(page, "walk")
    expect(page.locator(".proof")).to_contain_text("pace = slow")
    expect(page.locator(".circuit")).to_contain_text(f"pace({window}, slow)")
    page.get_by_label("pace = fast").click()
    expect(page.locator(".selection .answer")).to_have_text("run")
    expect(page.locator(".proof")).to_contain_text("Proof of run")
    corrections = pd.read_csv(server.directory / "model.corrections.csv")
    assert corrections[["window", "concept", "value"]].to_numpy().tolist() == [[window, "pace", "fast"]]
    page.keyboard.press("Enter")  # The focus is still on the value, so this removes the correction.
    expect(page.locator(".selection .answer")).to_have_text("walk")
    assert not (server.directory / "model.corrections.csv").exists()


def test_confusion_cell_lists_its_windows_and_markup_stays_text(page):
    page.get_by_role("tab", name="Audit: errors").click()
    page.get_by_label("walk answered as run").click()
    expect(page.locator(".windows h3")).to_contain_text("walk answered as run")
    expect(page.locator(".windows tbody tr").first).to_contain_text("pace")
    page.locator(".windows tbody tr").first.click()
    expect(page.get_by_role("combobox")).to_have_value(f"={MARKUP}.npy")
    run_goal(page, "activity(X, run), label(X, walk)")
    expect(page.locator(".answers tbody tr").first).to_contain_text(MARKUP)
    assert page.locator("img[src=x]").count() == 0 and get_editor_text(page) == RULES


def test_audit_shows_each_concept_and_the_grid(page):
    page.get_by_role("tab", name="Audit: concepts").click()
    expect(page.locator(".grid .verdict")).to_have_count(3)
    expect(page.locator(".grid td.weak")).to_have_text(["slow 50%"])


def test_suggestion_repairs_a_wrong_value(page):
    replace_in_editor(page, "level", "rises", after="X, sit")
    expect(page.locator(".effect")).to_contain_text("sit → unknown")
    page.get_by_role("button", name="Suggest").click()
    expect(page.locator(".suggestion").first).to_contain_text("sit: body rises → level")
    page.get_by_role("button", name="Apply").first.click()
    expect(page.locator(".scores")).to_contain_text("accuracy 0.833")
    expect(page.locator(".rule_file")).not_to_contain_text("unsaved")
    assert get_editor_text(page) == RULES


def test_retraining_writes_the_model_only_on_request(page, server):
    content = server.model.read_bytes()
    declaration = "nn(arms_net, [X], V, [up, down]) :: arms(X, V).\n"
    paste_rules(page, declaration + RULES.replace("run) :-", "run) :- arms(X, up),"))
    expect(page.locator(".effect")).to_contain_text("A concept is not trained")
    page.get_by_role("button", name="Retrain").click()
    expect(page.locator(".report")).to_contain_text("Retrained 4 concepts")
    expect(page.get_by_label("arms = up")).to_be_visible()
    assert server.model.read_bytes() == content
    page.get_by_role("button", name="Save the model").click()
    expect(page.get_by_role("button", name="Save the model")).to_have_count(0)
    assert "arms" in [concept.name for concept in nh.load_model(server.model).program.concepts]


def test_page_fits_a_laptop_screen(page):
    assert page.evaluate("[document.documentElement.scrollWidth, document.documentElement.scrollHeight]") == [
        1280,
        800,
    ]


@pytest.mark.parametrize(
    ("path", "headers", "accepted_status"),
    [("/?", {}, 200), ("/favicon.ico?", {}, 200), (WEBSOCKET_PATH + "&", WEBSOCKET_HEADERS, 101)],
    ids=["page", "asset", "websocket"],
)
def test_request_needs_the_token_and_the_servers_own_host_and_origin(server, path, headers, accepted_status):
    url = urlsplit(server.url)
    assert (
        request_status(server, path + url.query, **headers, Origin=f"http://{url.netloc}") == accepted_status
    )
    for query in "", "token=", url.query[:-1], "token=%C3%A9":
        assert request_status(server, path + query, **headers) == 403
    for name, value in (
        ("Host", f"example.invalid:{url.port}"),
        ("Origin", "http://example.invalid"),
        ("Origin", "null"),
    ):
        assert request_status(server, path + url.query, **headers, **{name: value}) == 403


def test_port_in_use_is_reported(cli, server):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
        assert f"--port {port}" in cli("workbench", server.model, "all.csv", "--port", port, status=2).stderr


def test_stopping_the_server_writes_unsaved_edits_to_a_new_file(shared_page, server):
    page, _ = shared_page
    replace_in_editor(page, "gaps).", "gaps). % a")
    expect(page.locator(".rule_file")).to_contain_text("unsaved")
    server.process.send_signal(signal.SIGTERM)
    assert server.process.wait(30) == 0
    assert (server.directory / "rules.unsaved-1.pl").read_text() == RULES.replace("gaps).", "gaps). % a")
    assert not (server.directory / ".nicegui").exists()
