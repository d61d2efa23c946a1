"""Shell input: an interactive prompt with history, completion and live reloading, or a pipe."""

import asyncio
import gc
import importlib
import re
from collections.abc import Iterable, Iterator

from prompt_toolkit import PromptSession
from prompt_toolkit.application import run_in_terminal
from prompt_toolkit.auto_suggest import AutoSuggestFromHistory
from prompt_toolkit.completion import CompleteEvent, Completer, Completion, PathCompleter
from prompt_toolkit.document import Document
from prompt_toolkit.history import FileHistory, History, InMemoryHistory

from neurosym_har.shell.commands import COMMANDS, Shell
from neurosym_har.shell.completion import filter_completions, get_last_word
from neurosym_har.shell.display import print_text
from neurosym_har.support.files import get_cache_directory

POLL_INTERVAL_S = 0.02
_CONTINUATION_PATTERN = re.compile(r"(?:[,;]|\bgiven)\s*\Z")
_COMMENT_PATTERN = re.compile(r"""('[^']*'|"[^"]*")|%.*""")


def read_statements(lines: Iterable[str]) -> Iterator[str]:
    """Strip comments, and join each line that ends in `,`, `;` or `given` with the next."""
    text = ""
    for line in lines:
        text = (text + " " + _COMMENT_PATTERN.sub(r"\1", line.replace("\ufeff", ""))).strip()
        if text and not _CONTINUATION_PATTERN.search(text):
            yield text
            text = ""
    if text:
        yield text


def run_pipe(shell: Shell, lines: Iterable[str]) -> None:
    """Echo and execute each statement, so that the output is a transcript."""
    for text in read_statements(lines):
        print_text(f"?- {text.removeprefix('?-').strip()}", "bold")
        shell.run(text)
        if not shell.is_open:
            return
        print_text("")


def preload_modules() -> None:
    """Import what commands load on first use, so that the first answer is as fast as later ones."""
    for name in "neurosym_har.viewer", "scipy.spatial", "scipy.special":
        importlib.import_module(name)


def run_terminal(shell: Shell) -> None:
    """Run the prompt loop. Ctrl-C clears the line or interrupts the running query."""
    session: PromptSession[str] = PromptSession(
        lambda: [("bold ansired" if shell.workbench.is_broken else "bold ansicyan", "?- ")],
        history=_open_history(),
        completer=GoalCompleter(shell),
        complete_while_typing=False,
        auto_suggest=AutoSuggestFromHistory(),
    )

    def start_watcher() -> None:
        session.app.create_background_task(_watch_rules(shell))

    def read_lines() -> Iterator[str]:
        while True:
            yield session.prompt(pre_run=start_watcher)

    shell.print_banner()
    preload_modules()
    gc.freeze()  # A full collection over torch's objects would delay a query.
    while shell.is_open:
        try:
            print_text("")
            shell.run(next(read_statements(read_lines())))
        except KeyboardInterrupt:
            continue
        except EOFError:
            return


async def _watch_rules(shell: Shell) -> None:
    """Poll the rule files while the prompt waits, and repeat the last query after each change."""

    def reload_and_repeat() -> None:
        if shell.reload_rules():
            shell.repeat_last_query()
        print_text("")

    while True:
        stamps = shell.workbench.get_file_stamps()
        await asyncio.sleep(POLL_INTERVAL_S)
        # Editors truncate before they write, so wait until the stamps are stable.
        if shell.workbench.is_stale and shell.workbench.get_file_stamps() == stamps:
            await run_in_terminal(reload_and_repeat)


class GoalCompleter(Completer):
    """Completes commands, predicates, the current predicate's values, and file names."""

    def __init__(self, shell: Shell) -> None:
        self.shell = shell

    def get_completions(self, document: Document, complete_event: CompleteEvent) -> Iterator[Completion]:
        text = document.text_before_cursor.lstrip()
        if command := re.match(r"(?:load|save|export)\s+(.*)", text):
            yield from PathCompleter(expanduser=True).get_completions(Document(command[1]), complete_event)
        else:
            yield from (Completion(name, -len(get_last_word(text))) for name in self._list_names(text))

    def _list_names(self, text: str) -> list[str]:
        program = self.shell.workbench.model.program
        if re.fullmatch(r"(?:why\s+w\d+|errors(?:\s+\w+)?)\s+\w*", text):
            return filter_completions(text, program.activities)
        if re.fullmatch(r"(?:audit|(?:un)?correct\s+w\d+)\s+\w*", text):
            return filter_completions(text, (concept.name for concept in program.concepts))
        if match := re.fullmatch(r"correct\s+w\d+\s+(\w+)\s+\w*", text):
            return filter_completions(text, (value for name, value in program.columns if name == match[1]))
        commands = filter_completions(text, COMMANDS) if get_last_word(text) == text else []
        return [*self.shell.workbench.complete(text), *commands]


def _open_history() -> History:
    file = get_cache_directory() / "shell_history"
    try:
        file.parent.mkdir(parents=True, exist_ok=True)
        file.touch(mode=0o600)
    except OSError:
        return InMemoryHistory()
    return FileHistory(file)
