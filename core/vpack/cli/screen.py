"""The screen of `vpack try`: the text, the suggestion bar under it, and a status line."""

from typing import TextIO

from prompt_toolkit import Application
from prompt_toolkit.formatted_text import StyleAndTextTuples
from prompt_toolkit.input import create_input
from prompt_toolkit.key_binding import KeyBindings, KeyPressEvent
from prompt_toolkit.keys import Keys
from prompt_toolkit.layout import FormattedTextControl, HSplit, Layout, Window
from prompt_toolkit.output import create_output
from prompt_toolkit.utils import get_cwidth

from vpack.cli.output import RUNTIMES_HERE
from vpack.commands.try_keys import BACKSPACE, ENTER, ESCAPE, SWITCH, TAB, Keyboard, KeyboardState
from vpack.messages import counted, printable

_CONTROLS = {Keys.Tab: TAB, Keys.Enter: ENTER, Keys.ControlJ: ENTER, Keys.Backspace: BACKSPACE, Keys.ControlT: SWITCH}
_SHOWN = 2000
"""Only the end of a long paste is laid out."""


def status_line(state: KeyboardState) -> str:
    return f"{counted(state.calls, 'call')}, {state.milliseconds:.0f} ms on {RUNTIMES_HERE[state.runtime]}"


def type_in_terminal(keyboard: Keyboard, keys: TextIO, screen: TextIO) -> None:
    """Run until the user quits."""
    bindings, state = KeyBindings(), keyboard.state

    @bindings.add(Keys.Any)
    @bindings.add(Keys.Escape, eager=True)
    def press(event: KeyPressEvent) -> None:
        key = event.key_sequence[0].key
        try:
            if key in (Keys.ControlC, Keys.ControlD):
                event.app.exit()
            elif key == Keys.BracketedPaste:
                keyboard.paste(event.data)
            elif key == Keys.Escape:
                keyboard.press(ESCAPE)
            elif typed := _CONTROLS.get(key) if isinstance(key, Keys) else key:
                keyboard.press(typed)
        except Exception as error:  # or the library would print it, and go on
            event.app.exit(exception=error)

    def refresh(app: Application[None]) -> None:
        nonlocal state
        try:
            state = state if app.is_done else keyboard.state
        except Exception as error:
            app.exit(exception=error)

    def width() -> int:
        return app.output.get_size().columns

    def hints() -> StyleAndTextTuples:
        space = ["Space converts"] if keyboard.is_converting else ["Space corrects"] * keyboard.can_correct
        switch = [f"Ctrl-T {'types letters' if keyboard.is_converting else 'converts'}"] * keyboard.can_convert
        parts = ("Tab or a number picks", *space, "Esc, then a digit, types it", *switch, "Ctrl-D quits")
        return _wrapped([("dim", part) for part in parts], width(), ("dim", " · "))

    def status() -> StyleAndTextTuples:
        return _wrapped([("dim", word) for word in status_line(state).split()], width(), ("dim", " "))

    rows = (lambda: _text(state), lambda: _bar(state, width()), status, hints)
    windows = [Window(FormattedTextControl(row), wrap_lines=True, dont_extend_height=True) for row in rows]
    app = Application[None](
        Layout(HSplit(windows), focused_element=windows[0]),
        key_bindings=bindings,
        before_render=refresh,
        erase_when_done=True,
        input=create_input(keys),
        output=create_output(screen),
    )
    app.ttimeoutlen = 0.05  # seconds to wait for the rest of an arrow key, before Esc counts
    app.run(handle_sigint=False)


def _text(state: KeyboardState) -> StyleAndTextTuples:
    text = "\n".join(map(printable, state.text[-_SHOWN:].split("\n")))
    # The last space gives the cursor a cell when the text ends at the right edge.
    return [("bold", "> "), ("", text), ("underline", printable(state.reading)), ("[SetCursorPosition]", ""), ("", " ")]


def _bar(state: KeyboardState, width: int) -> StyleAndTextTuples:
    """What a space would commit stands out, as on a phone."""
    by_space = state.suggestions[0] if state.reading and state.suggestions else state.correction
    cells = [
        ("reverse" if text == by_space else "", f" {number} {printable(text)} ")
        for number, text in enumerate(state.suggestions, start=1)
    ]
    if by_space and by_space not in state.suggestions:
        cells.append(("reverse", f" Space → {printable(by_space)} "))
    return _wrapped(cells, width, ("", " "))


def _wrapped(cells: list[tuple[str, str]], width: int, gap: tuple[str, str]) -> StyleAndTextTuples:
    """Break lines between cells, where the library would break within one."""
    row: StyleAndTextTuples = []
    used = 0
    for cell in cells:
        fits = used + len(gap[1]) + (size := get_cwidth(cell[1])) <= width
        row += [gap if fits else ("", "\n"), cell] if row else [cell]
        used = used + len(gap[1]) + size if fits and used else size
    return row
