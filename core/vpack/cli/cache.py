"""`vpack cache`."""

import typer

import vpack
from vpack.cli.frame import Json, command
from vpack.errors import size_text

app = typer.Typer(help="Show or clear the cache of releases and converted graphs.", no_args_is_help=True)


@app.command()
def info(as_json: Json = False) -> None:
    """Show where the cache is, and what it holds."""
    with command(as_json) as out:
        held = vpack.cache_info()
        if as_json:
            out.json(held)
        else:
            size = f"{size_text(held.bytes)} of {size_text(held.limit)}"
            out.table([("folder", held.folder), *held.entries.items(), ("size", size)], indent="")


@app.command()
def clear(as_json: Json = False) -> None:
    """Remove every entry."""
    with command(as_json) as out:
        held = vpack.clear_cache()
        if as_json:
            out.json(held)
        else:
            out.line(f"Removed {sum(held.entries.values())} entries ({size_text(held.bytes)}) from {held.folder}")
