"""Latency of the browser workbench in Chromium, from a keystroke or click to the last update of the page."""

import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import psutil
from playwright.sync_api import Page

import neurosym_har as nh
from benchmarks.harness import SHARED_DATA
from tests.web.harness import CHROMIUM, open_page, run_server, select_in_editor

ROUND_COUNT, LONG_DURATION_S, QUIET_MS = 4, 3 * 3600, 1000
# Records the time of the last input event, and of the last change to a panel's HTML or the plot.
INSTALL_TIMERS = """() => {
    const recordUpdate = () => (window.updatedAt = performance.now());
    for (const region of document.querySelectorAll(".region"))
        new MutationObserver(recordUpdate).observe(region, { childList: true });
    getElement(document.querySelector(".nicegui-echart")).chart.on("rendered", recordUpdate);
    for (const type of ["beforeinput", "click"])
        addEventListener(type, () => (window.inputAt = performance.now()), true);
}"""
IS_SETTLED = f"""() => updatedAt > inputAt && performance.now() - updatedAt > {QUIET_MS}
    && !document.querySelector(".status").checkVisibility()"""


@contextmanager
def open_workbench(page: Page, *arguments: object) -> Iterator[None]:
    with run_server(*arguments) as (_, url):
        page.goto(url)
        page.wait_for_selector(".answers tbody tr")
        page.wait_for_timeout(2 * QUIET_MS)
        page.evaluate(INSTALL_TIMERS)
        yield


def measure_cpu_times_ms() -> np.ndarray:
    """Return the CPU time so far of the server and of Chromium, which descends from Playwright's driver."""
    children = psutil.Process().children()
    server = [child for child in children if "workbench" in child.cmdline()]
    browser = [item for child in children if child not in server for item in child.children(recursive=True)]
    return np.array([1000 * sum(sum(item.cpu_times()[:2]) for item in group) for group in (server, browser)])


def report_latency(page: Page, name: str, act: Callable[[int], object], count: int = ROUND_COUNT) -> None:
    """Print the wall time, and the CPU times, which depend less on the machine's load."""
    samples_ms = []
    for index in range(count):
        start_ms = measure_cpu_times_ms()
        act(index)
        page.wait_for_function(f"() => window.updatedAt && ({IS_SETTLED})()", polling=500)
        cpu_times_ms = measure_cpu_times_ms() - start_ms
        samples_ms.append([page.evaluate("updatedAt - inputAt"), *cpu_times_ms])
        assert not page.locator(".banner.error, .bg-negative").count()
    wall_ms, server_ms, browser_ms = np.median(samples_ms, axis=0)
    print(
        f"  {name:38} {wall_ms:5.0f} wall {server_ms:5.0f} server CPU {browser_ms:5.0f} browser CPU",
        flush=True,
    )


def time_interactions(page: Page, rule_head: str, texts: tuple[str, str]) -> None:
    """`texts` are two valid versions of the passage that follows `rule_head` in the rules."""

    def edit_rules(index: int) -> None:
        select_in_editor(page, texts[index % 2], after=rule_head)
        page.keyboard.insert_text(texts[1 - index % 2])

    def click_row(selector: str) -> Callable[[int], None]:
        return lambda index: page.locator(f"{selector} tbody button").nth(index + 1).click()

    plot, cells = page.locator(".nicegui-echart"), page.locator(".confusion button")
    report_latency(page, "edit a rule", edit_rules)
    report_latency(page, "click an answer", click_row(".answers"))
    report_latency(
        page, "click a moment", lambda index: plot.click(position={"x": 250 + 70 * index, "y": 40})
    )
    report_latency(page, "correct a concept", lambda _: page.locator(".concept button").first.click())
    report_latency(page, "open the errors", lambda _: page.get_by_role("tab", name="errors").click(), 1)
    report_latency(page, "edit a rule, with the errors open", edit_rules)
    report_latency(page, "click a cell of the confusion matrix", lambda index: cells.nth(index % 2).click())


def prepare_model(
    directory: Path, data_set: str, rules: str, **options: object
) -> tuple[Path, Path, str, Path]:
    """Train a model on the earlier part of a data set, and return the command's arguments."""
    manifest, program = SHARED_DATA / data_set / "manifest.csv", nh.load_program(rules)
    windows = nh.make_windows(nh.read_recordings(manifest))
    nh.train(program, nh.split_windows(windows)[0], **options).save(directory / f"{data_set}.nhar")
    (directory / f"{rules}.pl").write_text(program.text)
    print(f"\n{data_set}, {len(windows):,} windows: median in ms")
    return directory / f"{data_set}.nhar", manifest, "--rules", directory / f"{rules}.pl"


def write_long_recordings(directory: Path) -> Path:
    """Concatenate clips of `rooms` into two files of three hours. The page draws one of them at its start."""
    signals = [item.signal("csi") for item in nh.read_recordings(SHARED_DATA / "rooms" / "manifest.csv")]
    shape, rate_hz = signals[0].values.shape[1:], round(signals[0].rate_hz)
    csi = np.concatenate([item.values[:] for item in signals if item.values.shape[1:] == shape])
    csi = np.resize(csi, (LONG_DURATION_S * rate_hz, *shape))
    np.save(directory / "a.npy", csi)
    np.save(directory / "b.npy", csi[::-1])
    (directory / "long.csv").write_text(f"csi,rate_hz\na.npy,{rate_hz}\nb.npy,{rate_hz}\n")
    return directory / "long.csv"


def time_long_recording(page: Page) -> None:
    def select_other_file(_: int) -> None:
        files = page.get_by_role("combobox")
        other_name = "a.npy" if files.input_value() == "b.npy" else "b.npy"
        files.click()
        page.get_by_role("option", name=other_name).click()

    print("\nthree hours of CSI: median in ms")
    report_latency(page, "draw the whole file for the first time", select_other_file, 1)
    report_latency(page, "zoom in", lambda _: page.get_by_label("Zoom in").click(), 4)


def main() -> None:
    if not (SHARED_DATA.is_dir() and CHROMIUM):
        print("skipped, as it needs Chromium and the recordings in ../shared/data")
        return
    with tempfile.TemporaryDirectory() as name, open_page() as page:
        directory = Path(name)
        page.set_default_timeout(120_000)
        with open_workbench(page, *prepare_model(directory, "latents", "presence", epochs=1)):
            time_interactions(page, "activity(X, ru", ("n", "sh"))
        with open_workbench(page, *prepare_model(directory, "rooms", "rooms")):
            time_interactions(page, "X, squat", ("bend", "step"))
        with open_workbench(page, directory / "rooms.nhar", write_long_recordings(directory)):
            time_long_recording(page)


if __name__ == "__main__":
    main()
