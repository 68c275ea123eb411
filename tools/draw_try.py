"""Draw the README's picture: type on `vpack try` in a pseudo-terminal, and write what its screen shows as SVG.

PYTHONPATH=tests python tools/draw_try.py dist/zh dist/ja dist/en > docs/try.svg
"""

import sys
from html import escape
from itertools import groupby

from support.terminal import Terminal

KEYS = {"zh": "jintiantianqihenhao", "ja": "ashitanokaigiha", "en": "I went to teh"}
COLUMNS, CELL, LINE, MARGIN = 84, 9, 24, 18
PAPER, INK, FAINT, MARK = "#14171c", "#e4e8ed", "#8b949e", "#6aa9ef"


def typed(folder: str, keys: str) -> Terminal:
    with Terminal(folder, columns=COLUMNS) as terminal:
        for length, key in enumerate(keys, start=1):  # one at a time, so that the status is that of one key
            terminal.type(key, until=f"> {keys[:length]}".rstrip())
    return terminal


def text(characters: list[tuple[int, str]], line: int, fill: str) -> str:
    """Place each character in its own cell, whatever font the reader has."""
    shown = [(column, each) for column, each in characters if each.strip()]
    places = " ".join(str(MARGIN + CELL * column) for column, _ in shown)
    content = escape("".join(each for _, each in shown))
    return f'<text x="{places}" y="{MARGIN + LINE * line + 17}" fill="{fill}">{content}</text>' if shown else ""


def box(column: int, columns: int, line: int, top: int, height: int) -> str:
    x, y = MARGIN + CELL * column, MARGIN + LINE * line + top
    return f'<rect x="{x}" y="{y}" width="{CELL * columns}" height="{height}" fill="{MARK}"/>'


def draw(folders: list[str]) -> str:
    shapes, line = [], 0
    for folder, (code, keys) in zip(folders, KEYS.items(), strict=True):
        screen = typed(folder, keys).screen
        shapes += [f'<g lang="{code}">', text(list(enumerate(f"$ vpack try dist/{code}")), line, FAINT)]
        shapes.append(box(screen.cursor.x, 1, line + 1, 3, 18))
        for row, ink in enumerate((INK, INK, FAINT)):  # the text, the bar and the status line
            cells = [(column, screen.buffer[row][column]) for column in range(COLUMNS)]
            for (reverse, underline), run in groupby(cells, lambda each: (each[1].reverse, each[1].underscore)):
                characters = [(column, cell.data) for column, cell in run]
                if reverse or underline:
                    top, height = (1, 22) if reverse else (20, 1)
                    shapes.append(box(characters[0][0], len(characters), line + 1 + row, top, height))
                shapes.append(text(characters, line + 1 + row, PAPER if reverse else ink))
        shapes.append("</g>")
        line += 5
    width, height = 2 * MARGIN + CELL * COLUMNS, 2 * MARGIN + LINE * (line - 1)
    size, view = f'width="{width}" height="{height}"', f'viewBox="0 0 {width} {height}"'
    font = 'font-family="Menlo, Consolas, DejaVu Sans Mono, monospace" font-size="15"'
    frame = [f'<svg xmlns="http://www.w3.org/2000/svg" {size} {view} {font}>', f'<rect {size} rx="8" fill="{PAPER}"/>']
    return "\n".join([*frame, *filter(None, shapes), "</svg>"])


if __name__ == "__main__":
    print(draw(sys.argv[1:]))
