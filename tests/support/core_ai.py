"""Plant a fault in a saved .aimodel, by editing its program as text."""

import json
import re


def edit(package, change):
    from vpack.backends.coreai.compat import editing, ir, save_module
    from vpack.backends.coreai.package import AIPackage

    saved = AIPackage(package)
    text = saved.module.operation.get_asm()
    changed = change(text)
    assert changed != text, "the fault found no place"
    with editing():
        save_module(ir.Module.parse(changed), package, saved.metadata)


def replace(package, pattern, replacement, count=0):
    edit(package, lambda text: re.sub(pattern, replacement, text, count=count))


def change_one_weight(package, name):
    """Flip a bit of the first value in the weight's blob, after the four bytes that give its alignment."""
    pattern = rf'({re.escape(name)}(?:\.codes)?"?: "0x[0-9A-F]{{8}}[0-9A-F])([0-9A-F])'
    replace(package, pattern, lambda found: f"{found[1]}{int(found[2], 16) ^ 4:X}")


def swap_inputs(package, first, second):
    names = {f'"{first}"': f'"{second}"', f'"{second}"': f'"{first}"'}
    replace(package, "|".join(names), lambda found: names[found[0]])


def change_ranges(package, change):
    document = json.loads((path := package / "metadata.json").read_text())
    ranges = json.loads(document["creatorDefinedMetadata"]["vpack_input_shapes"])
    change(ranges)
    document["creatorDefinedMetadata"]["vpack_input_shapes"] = json.dumps(ranges)
    path.write_text(json.dumps(document))
