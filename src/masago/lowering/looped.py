"""Fits a kernel into a routine's loop, where one buffer of registers holds all that changes between trips.

The kernel may then take its numbers from registers, and do nothing unless a register has a given value:
that costs far less than a branch between launches. The record of a failure lies among the registers too.
One record serves all kernels, since the first launch that fails leaves its stamp, and no other runs after it.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache

from masago import ir
from masago.device import Target
from masago.ir.dtypes import BOOL, INT32, UINT32
from masago.ir.nodes import Axis
from masago.lowering.control import REGISTERS, Setting, load_register, store_register
from masago.lowering.draft import Lowered, NodeNumber, Size, Slot

FAILED = 0  # the word that has the stamp of the launch that failed, or else 0
SEALED = 1 << 30  # added to it by the next control kernel, so that the launch itself does not run again

GUARD = Setting(0, "the word that is tested")  # or UNGUARDED
UNGUARDED = -1
EXPECTED = Setting(0, "the value that it must have")
STAMP = Setting(0, "the launch's stamp")
LOG = Setting(0, "the word at which the record of a failure starts")


_FAULTS = Slot("faults", 0)


@lru_cache(maxsize=1024)
def in_loop(
    lowered: Lowered,
    in_registers: frozenset[NodeNumber],
    guarded: bool,
    may_fail: bool,
    flags: tuple[int, ...] | None = None,
) -> Lowered:
    """For each number `in_registers`, the argument becomes the number of its word.

    `may_fail` is whether anything in the loop may. Control code has `flags`: the words that it clears if
    it does not run.
    """
    if not (in_registers or guarded or may_fail or lowered.log):
        return lowered
    kernel = lowered.kernel
    scalars = dict(zip(kernel.scalars, lowered.scalars, strict=True))
    buffers = dict(zip(kernel.buffers, lowered.slots, strict=True))
    shared = {slot: memory for memory, slot in buffers.items() if slot in (REGISTERS, _FAULTS)}
    registers = shared.get(REGISTERS) or ir.Memory(UINT32)

    def argument(source: NodeNumber | Size) -> ir.Value:
        scalars[value := ir.Value(INT32)] = source
        return value

    def skipped() -> None:
        for word in flags or ():
            store_register(registers, ir.const(word, INT32), ir.const(False, BOOL))
        if may_fail and flags is not None:
            ir.branch(ir.emit("ne", failed, 0), lambda: store_register(registers, first, failed | SEALED))

    with ir.Builder() as builder:
        first = ir.const(FAILED, INT32)
        runs: ir.Value = ir.const(True, BOOL)
        stamp = argument(STAMP) if lowered.log else ir.const(0, INT32)
        log = argument(LOG) if lowered.log else first
        recorder = _Recorder(shared.get(_FAULTS), registers, log, stamp)
        for value, source in list(scalars.items()):
            if source in in_registers:
                recorder.values[value] = load_register(registers, argument(scalars.pop(value)), value.dtype)
        if guarded:
            # All of a short kernel waits for this load, so a launch that is sure to be wanted leaves it out.
            word, expected = argument(GUARD), argument(EXPECTED)
            (found,) = ir.branch(
                word < 0, lambda: [expected], lambda: [load_register(registers, word, INT32)]
            )
            runs &= ir.emit("eq", found, expected)
        if may_fail:
            # All threads must agree on this, although one of them may have failed already.
            failed = load_register(registers, first, INT32)
            runs &= ir.emit("eq", failed, 0) | ir.emit("eq", failed, stamp if flags is None else 0)
        ir.branch(runs, lambda: recorder.inline(kernel.body), skipped)
    buffers = {memory: slot for memory, slot in buffers.items() if slot not in shared} | {
        registers: REGISTERS
    }
    return _with_arguments(lowered, buffers, scalars, builder.finish())


def _with_arguments(
    lowered: Lowered,
    buffers: dict[ir.Memory, Slot],
    scalars: dict[ir.Value, NodeNumber | Size],
    body: ir.Block,
) -> Lowered:
    kernel = replace(lowered.kernel, buffers=tuple(buffers), scalars=tuple(scalars), body=body)
    return replace(lowered, kernel=kernel, slots=tuple(buffers.values()), scalars=tuple(scalars.values()))


class _Recorder(ir.Rewriter):
    """Moves the record of a failure among the registers."""

    def __init__(
        self, faults: ir.Memory | None, registers: ir.Memory, log: ir.Value, stamp: ir.Value
    ) -> None:
        super().__init__()
        self.faults, self.registers, self.log, self.stamp = faults, registers, log, stamp

    def rewrite(self, instr: ir.Instr, args: list[ir.Value]) -> Sequence[ir.Value]:
        if not isinstance(instr, ir.Store | ir.Atomic) or instr.memory is not self.faults:
            return super().rewrite(instr, args)
        if isinstance(instr, ir.Atomic) and instr.op == "max":
            store_register(self.registers, ir.const(FAILED, INT32), self.stamp)
        return super().rewrite(replace(instr, memory=self.registers), [args[0] + self.log, *args[1:]])


def followed_by(lowered: Lowered, results: Sequence[Slot], control: Lowered) -> Lowered:
    """A kernel in which one thread stores the `results`, and that thread then runs a control kernel."""
    memories = dict(zip(control.slots, control.kernel.buffers, strict=True))
    memories |= dict(zip(lowered.slots, lowered.kernel.buffers, strict=True))
    ours = {memories[slot] for slot in results}
    stores = [x for x in lowered.kernel.body.walk() if isinstance(x, ir.Store) and x.memory in ours]
    shared = {old: memories[slot] for old, slot in zip(control.kernel.buffers, control.slots, strict=True)}

    class Splicer(ir.Rewriter):
        def rewrite(self, instr: ir.Instr, args: list[ir.Value]) -> Sequence[ir.Value]:
            if isinstance(instr, ir.Load) and instr.memory in shared:
                instr = replace(instr, memory=shared[instr.memory])
            found = super().rewrite(instr, args)
            if instr is stores[-1]:
                self.inline(control.kernel.body)
            return found

    scalars = zip(
        lowered.kernel.scalars + control.kernel.scalars, lowered.scalars + control.scalars, strict=True
    )
    buffers = {memory: slot for slot, memory in memories.items()}
    spliced = _with_arguments(lowered, buffers, dict(scalars), Splicer().kernel(lowered.kernel).body)
    return replace(spliced, log=control.log)


@lru_cache(maxsize=256)
def side_by_side(main: Lowered, control: Lowered, flag: int, target: Target) -> Lowered | None:
    """One kernel, in which a further workgroup is the control kernel's only one; None if they do not fit.

    Its arguments are those of `main`, those of `control` but for the registers, a word that gets whatever
    the control code writes to the word `flag`, and the most groups that `main` has on an axis.
    """
    ours, theirs = main.kernel, control.kernel
    axis = max(range(3), key=main.groups.__getitem__)
    grid = [count + (k == axis) for k, count in enumerate(main.groups)]
    if (
        control.groups != (1, 1, 1)
        or theirs.workgroup > ours.workgroup
        or any(isinstance(instr, ir.Atomic) for instr in theirs.body.walk())
        or grid[axis] > target.max_groups[axis]
        or len(ours.buffers) + len(theirs.buffers) - 1 > target.max_buffers
        or len(ours.scalars) + len(theirs.scalars) + 2 > target.max_scalars
        or sum(8 * (x.shared_length or 0) for x in ours.shared + theirs.shared) > target.max_shared_bytes // 2
    ):
        return None
    registers, echo = ours.buffers[main.slots.index(REGISTERS)], ir.Value(INT32)
    memories = {
        old: registers if slot == REGISTERS else replace(old)
        for old, slot in zip(theirs.buffers, control.slots, strict=True)
    }
    scalars = {old: ir.Value(old.dtype) for old in theirs.scalars}

    class Guest(ir.Rewriter):
        """Spare threads repeat the others' work, so that all reach each barrier, but store nothing."""

        def rewrite(self, instr: ir.Instr, args: list[ir.Value]) -> Sequence[ir.Value]:
            if isinstance(instr, ir.ThreadIndex):
                return [local & theirs.workgroup - 1 if instr.which == "local" else ir.const(0, INT32)]
            if isinstance(instr, ir.Load | ir.Store) and instr.memory in memories:
                instr = replace(instr, memory=memories[instr.memory])
            if not isinstance(instr, ir.Store):
                return super().rewrite(instr, args)
            index, *values = args
            is_flag = instr.memory is registers and isinstance(index, ir.Const) and index.value == flag
            stores = [ir.Store((x, *values), (), instr.memory) for x in [index, echo][: 1 + is_flag]]
            return ir.current().join(local < theirs.workgroup, ir.Block([*stores]), ir.Block())

    with ir.Builder() as builder:
        axes: tuple[Axis, ...] = "x", "y", "z", "local"
        *group, local = (ir.add(ir.ThreadIndex((), (ir.Value(INT32),), which))[0] for which in axes)
        count, (a, b) = ir.Value(INT32), (index for k, index in enumerate(group) if k != axis)
        ir.branch(
            group[axis] < count,
            lambda: ir.Rewriter().inline(ours.body),
            lambda: ir.branch(ir.emit("eq", a | b, 0), lambda: Guest(scalars.items()).inline(theirs.body)),
        )
    guests = [memory for memory in memories.values() if memory is not registers]
    arguments = (*ours.scalars, *scalars.values(), echo, count)
    kernel = ir.Kernel((*ours.buffers, *guests), arguments, ours.workgroup, builder.finish())
    return replace(main, kernel=kernel, groups=(grid[0], grid[1], grid[2]))
