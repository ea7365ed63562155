"""Orders a trip of a CPU's loop so that the rows of a band advance together.

A core looks ahead by only some dozens of operations, so it would wait for each result of one row's long sum
before it saw the next row's. And what the rows share would not stay in the registers until then.
"""

from __future__ import annotations

from masago import ir


def interleave(block: ir.Block) -> None:
    """Moves each operation up to the last load that it needs. All else keeps its order."""
    made_at: dict[ir.Value, int] = {}
    places: dict[ir.Instr, int] = {}
    for place, instr in enumerate(block.instrs):
        if isinstance(instr, ir.Apply) and instr.results[0].dtype.kind == "f":
            place = max((made_at[x] for x in instr.args if x in made_at), default=place)
        places[instr] = place
        made_at |= dict.fromkeys(instr.results, place)
    block.instrs.sort(key=places.__getitem__)
