"""Prints a kernel as a function that runs one workgroup, with a thread in each lane of its vectors.

A branch or loop on a uniform condition is ordinary control flow. On any other, the lanes stay together
under a mask: a branch runs both sides, and a loop runs until its last lane has left. Code under a mask is
skipped when no lane is active, so its scalar parts run only if some thread would have run them.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import partial, reduce

from masago import ir
from masago.backends.cpu.access import Access, shared_layout
from masago.backends.cpu.addresses import Addresses, Split
from masago.backends.cpu.assembly import I1, I8, I32, I64, POINTER, Term, constant, stored_type, zero
from masago.backends.cpu.lanes import Lanes, VectorWriter
from masago.backends.cpu.operations import literal, operate, predicate
from masago.backends.cpu.processor import Processor
from masago.backends.cpu.spread import UNIFORM, VARYING, Spread, Spreads
from masago.ir.dtypes import BOOL, LIMITS, DType

ENTRY = "kernel"
_SIGNATURE = f"void @{ENTRY}(ptr %arguments, ptr %scratch, i32 %x, i32 %y, i32 %z) nounwind"

# Up to this cost, running a block for no lane is cheaper than asking whether there is one.
_UNGUARDED_COST = 8


def print_kernel(kernel: ir.Kernel, processor: Processor) -> str:
    return _Printer(kernel, processor).text()


def _operands(block: ir.Block) -> Collection[ir.Value]:
    """The values that a block's instructions use, in a repeatable order."""
    used: list[ir.Value] = []
    for instr in block.walk():
        used += instr.args
        for inner in instr.blocks:
            used += inner.yields
    return dict.fromkeys(used)


def _suits_scalar_code(block: ir.Block) -> bool:
    """Atomics go lane by lane anyway, and one loop around all of a block is far less code than one each."""
    kinds = {type(instr) for instr in block.walk()}
    tied_to_lanes = {ir.ThreadIndex, ir.Shuffle, ir.All, ir.Barrier}
    return ir.Atomic in kinds and not block.yields and kinds.isdisjoint(tied_to_lanes)


class _Printer:
    def __init__(self, kernel: ir.Kernel, processor: Processor) -> None:
        self.kernel = kernel
        self.out = VectorWriter(processor, kernel.workgroup)
        self.spreads: Mapping[ir.Value, Spread] = Spreads(kernel)
        self.values: dict[ir.Value, Lanes] = {}
        self.definitions: dict[ir.Value, ir.Apply] = {}
        self.rows: dict[ir.Instr, tuple[Access, Split]] = {}
        self.broadcasts: dict[ir.Value, Term] = {}  # made ahead of the loops around the code
        self.arrays: dict[ir.Memory, Access] = {}
        self.used = _operands(kernel.body)

    def text(self) -> str:
        self.read_arguments()
        self.block(self.kernel.body)
        return self.out.finish(_SIGNATURE)

    def read_arguments(self) -> None:
        out, kernel = self.out, self.kernel
        types = [POINTER] * len(kernel.buffers) + [stored_type(scalar.dtype) for scalar in kernel.scalars]
        fields, offset = [], 0
        for type in types:
            size = type.bits // 8
            offset += -offset % size
            fields.append(out.load(type, out.offset(Term(POINTER, "%arguments"), I8, offset)))
            offset += size
        starts = dict(zip(kernel.buffers, fields, strict=False))
        for memory, offset in shared_layout(kernel)[0].items():
            starts[memory] = out.offset(Term(POINTER, "%scratch"), I8, offset)
        used = (
            x.memory
            for x in kernel.body.walk()
            if isinstance(x, ir.Load | ir.Store | ir.Atomic | ir.Prefetch)
        )
        self.arrays = {memory: Access(out, memory, starts[memory.argument]) for memory in dict.fromkeys(used)}
        self.values.update(zip(kernel.scalars, map(Lanes.of, fields[len(kernel.buffers) :]), strict=True))

    def lanes(self, value: ir.Value) -> Lanes:
        return Lanes.of(literal(value)) if isinstance(value, ir.Const) else self.values[value]

    def scalar(self, value: ir.Value) -> Term:
        return self.lanes(value).scalar

    def vector(self, value: ir.Value) -> Term:
        return self.broadcasts.get(value) or self.out.vector(self.lanes(value))

    def block(self, block: ir.Block) -> None:
        for instr in block.instrs:
            match instr:
                case ir.If() if self.spreads[instr.args[0]] == UNIFORM:
                    self.uniform_branch(instr)
                case ir.If():
                    self.divergent_branch(instr)
                case ir.Loop() if self.spreads[instr.head.yields[0]] == UNIFORM:
                    self.uniform_loop(instr)
                case ir.Loop():
                    self.divergent_loop(instr)
                case ir.Store():
                    array, index = self.place(instr)
                    array.store(index, self.as_stored(instr.args[1]))
                case ir.Prefetch():
                    array, index = self.place(instr)
                    array.prefetch(index.scalar)
                case ir.Barrier():
                    pass  # the lanes are never apart
                case ir.Apply() if instr.results[0] in self.values:
                    pass  # it went ahead of its loop
                case _:
                    (result,) = instr.results
                    self.values[result] = self.expression(instr)

    def expression(self, instr: ir.Instr) -> Lanes:
        out, spread = self.out, self.spreads[instr.results[0]]
        match instr:
            case ir.Apply():
                self.definitions[instr.results[0]] = instr
                first = vector = None
                if spread.stride is not None:
                    first = operate(out, instr, [self.scalar(arg) for arg in instr.args])
                if spread.needs_vector:
                    args = [self.vector(arg) for arg in instr.args]
                    if instr.op in ("shl", "shr"):  # one count for all lanes is quicker, if LLVM sees it here
                        args[1] = out.vector(self.lanes(instr.args[1]))
                    vector = operate(out, instr, args)
                return Lanes(first, spread.stride, vector)
            case ir.Load():
                array, index = self.place(instr)
                return self.from_stored(array.load(index, isinstance(instr, ir.SafeLoad)), instr.memory.dtype)
            case ir.ThreadIndex(which="local"):
                return Lanes(constant(I32, 0), spread.stride, None)
            case ir.ThreadIndex():
                return Lanes.of(Term(I32, f"%{instr.which}"))
            case ir.Atomic() if spread == UNIFORM:
                return Lanes.of(self.arrays[instr.memory].atomic(instr.op, *map(self.scalar, instr.args)))
            case ir.Atomic():
                return Lanes.of(*self.lane_by_lane(ir.Block([instr], instr.results)))
            case ir.Shuffle() if spread == UNIFORM:
                return self.lanes(instr.args[0])
            case ir.Shuffle():
                places = [(lane + instr.distance) % out.lanes for lane in range(out.lanes)]
                return Lanes.of(out.shuffle(places, self.vector(instr.args[0])))
            case ir.All():
                return Lanes.of(self.in_every_lane(instr.args[0]))
        raise AssertionError(f"a kernel cannot hold {type(instr).__name__}")

    def place(self, instr: ir.Load | ir.Store | ir.Prefetch) -> tuple[Access, Lanes]:
        if instr not in self.rows:
            return self.arrays[instr.memory], self.lanes(instr.args[0])
        row, split = self.rows[instr]
        wide = [self.out.resize(self.scalar(term), "i64", signed=True) for term in split.moving]
        index = self.total([*wide, constant(I64, split.constant)])
        return row, Lanes(index, self.spreads[instr.args[0]].stride, None)

    def total(self, terms: Iterable[Term]) -> Term:
        return reduce(partial(self.out.binary, "add"), terms)

    def prepare(self, loop: ir.Loop) -> None:
        """Works out before a loop what does not change, such as the addresses that it moves along from."""
        addresses = Addresses(loop, self.spreads, self.values)
        self.block(ir.Block(list(addresses.invariants.values())))
        self.broadcasts = self.broadcasts | {x: self.vector(x) for x in addresses.broadcasts()}
        found: dict[tuple[ir.Memory, tuple[ir.Value, ...]], Access] = {}
        for instr, split in addresses.splits():
            row, key = self.arrays[instr.memory], (instr.memory, split.fixed)
            if key not in found:
                found[key] = row.onwards(self.total(map(self.scalar, split.fixed))) if split.fixed else row
            self.rows[instr] = found[key], split

    def as_stored(self, value: ir.Value) -> Lanes:
        """In memory, a bool is a byte."""
        out, lanes = self.out, self.lanes(value)
        if value.dtype is not BOOL:
            return lanes
        return Lanes.of(out.resize(out.truth(lanes.vector or lanes.scalar), "i8", signed=False))

    def from_stored(self, term: Term, dtype: DType) -> Lanes:
        out = self.out
        return Lanes.of(out.mask(out.compare("ne", term, zero(term.type)), 8) if dtype is BOOL else term)

    def lane_by_lane(self, block: ir.Block) -> list[Term]:
        """Prints a block as scalar code that each active lane runs in turn. It yields one number at most."""
        out = self.out
        outer = self.spreads, self.values, out.active
        inputs = [value for value in _operands(block) if value in self.values]

        def run(*terms: Term) -> Term | None:
            self.spreads, out.active = defaultdict(lambda: UNIFORM), None
            self.values = {x: self.from_stored(term, x.dtype) for x, term in zip(inputs, terms, strict=True)}
            self.block(block)
            return self.scalar(block.yields[0]) if block.yields else None

        results = out.lane_by_lane([self.as_stored(value) for value in inputs], run, out.active)
        self.spreads, self.values, out.active = outer
        return results

    def in_every_lane(self, condition: ir.Value) -> Term:
        if self.spreads[condition] == UNIFORM:
            return self.scalar(condition)
        instr = self.definitions.get(condition)
        if instr and instr.op == "and":
            return self.out.binary("and", *map(self.in_every_lane, instr.args))
        if instr and instr.op in ("lt", "le"):
            left, right = map(self.lanes, instr.args)
            if not (left.vector or right.vector) and {left.stride, right.stride} in ({0, 1}, {0, -1}):
                dtype = instr.args[0].dtype
                greatest, least = self.extremes(left, dtype)[1], self.extremes(right, dtype)[0]
                return self.out.compare(predicate(instr.op, dtype), greatest, least)
        return self.out.all(self.vector(condition))

    def extremes(self, value: Lanes, dtype: DType) -> tuple[Term, Term]:
        """The least and the greatest lane of a value that is uniform, or counts up or down by one."""
        out, first = self.out, value.scalar
        if not value.stride:
            return first, first
        last = out.binary("add", first, value.stride * (out.lanes - 1))
        low, high = (first, last) if value.stride > 0 else (last, first)
        wraps = out.compare(predicate("lt", dtype), high, low)
        least, greatest = (constant(first.type, limit) for limit in LIMITS[dtype])
        return out.select(wraps, least, low), out.select(wraps, greatest, high)

    def pack(self, values: Iterable[ir.Value], receivers: Iterable[ir.Value]) -> list[Term]:
        """The registers that carry `values` into a join, in the forms that `receivers` have."""
        terms = []
        for value, receiver in zip(values, receivers, strict=True):
            spread = self.spreads[receiver]
            if spread.stride is not None:
                terms.append(self.scalar(value))
            if spread.needs_vector:
                terms.append(self.carried_vector(value))
        return terms

    def unpack(self, terms: Iterable[Term], receivers: Iterable[ir.Value]) -> None:
        supply = iter(terms)
        for receiver in receivers:
            stride, needs_vector = self.spreads[receiver]
            first = None if stride is None else next(supply)
            self.values[receiver] = Lanes(first, stride, next(supply) if needs_vector else None)

    def carried_vector(self, value: ir.Value) -> Term:
        vector = self.vector(value)
        return self.out.plain(vector) if value.dtype is BOOL else vector

    def run(self, block: ir.Block, receivers: Iterable[ir.Value]) -> list[Term]:
        self.block(block)
        return self.pack(block.yields, receivers)

    def uniform_branch(self, branch: ir.If) -> None:
        then, orelse = (partial(self.run, side, branch.results) for side in branch.blocks)
        self.unpack(self.out.branch(self.scalar(branch.args[0]), then, orelse), branch.results)

    def uniform_loop(self, loop: ir.Loop) -> None:
        broadcasts = self.broadcasts
        self.prepare(loop)

        def test(state: Sequence[Term]) -> Term:
            self.unpack(state, loop.params)
            self.block(loop.head)
            return self.scalar(loop.head.yields[0])

        self.out.loop(self.pack(loop.args, loop.params), test, lambda _: self.run(loop.body, loop.params))
        self.broadcasts = broadcasts
        self.values.update(zip(loop.results, map(self.lanes, loop.params), strict=True))

    def divergent_branch(self, branch: ir.If) -> None:
        out = self.out
        outer, condition = out.active, self.vector(branch.args[0])
        sides = []
        for side, taken in ((branch.then, condition), (branch.orelse, out.binary("xor", condition, -1))):
            out.active = out.among_active(taken)
            run = partial(self.run, side, branch.results)
            if _suits_scalar_code(side):
                run = partial(self.lane_by_lane, side)
            sides.append(run() if self.needs_no_guard(side) else out.branch(out.any(out.active), run))
            out.active = outer
        self.unpack([out.blend(condition, a, b) for a, b in zip(*sides, strict=True)], branch.results)

    def needs_no_guard(self, block: ir.Block) -> bool:
        """Whether it is cheap, and has no scalar part that could trap when no lane is active."""
        return block.cost() <= _UNGUARDED_COST and all(
            (isinstance(instr, ir.Apply) and instr.op not in ("quot", "rem"))
            or (isinstance(instr, ir.Load) and self.spreads[instr.args[0]] != UNIFORM)
            for instr in block.instrs
        )

    def divergent_loop(self, loop: ir.Loop) -> None:
        """Lanes that have left go on computing, and only what is used after the loop is shielded from that.

        A varying parameter is held still in those lanes. Any other stays scalar, and has a vector beside
        it that takes a copy in the lanes that are still there.
        """
        out, outer = self.out, self.out.active
        wanted = {param: x for param, x in zip(loop.params, loop.results, strict=True) if x in self.used}
        copied = [param for param in wanted if self.spreads[param] != VARYING]
        copies: list[Term] = []

        def test(state: Sequence[Term]) -> Term:
            entered = out.active = state[0]
            self.unpack(state[1 + len(copied) :], loop.params)
            for param, copy in zip(copied, state[1:], strict=False):
                copies.append(out.blend(entered, self.carried_vector(param), copy))
            self.block(loop.head)
            out.active = out.among_active(self.carried_vector(loop.head.yields[0]))
            return out.any(out.active)

        def step(state: Sequence[Term]) -> list[Term]:
            staying = out.active
            assert staying is not None
            self.block(loop.body)
            following = [staying, *copies]
            for param, value in zip(loop.params, loop.body.yields, strict=True):
                terms = self.pack([value], [param])
                if param in wanted and param not in copied:
                    terms = [out.blend(staying, terms[0], self.vector(param))]
                following += terms
            return following

        entering = out.plain(outer or out.vector(Lanes.of(constant(I1, True))))
        starts = dict(zip(loop.params, loop.args, strict=True))
        first_copies = [self.carried_vector(starts[param]) for param in copied]
        out.loop([entering, *first_copies, *self.pack(loop.args, loop.params)], test, step)
        out.active = outer
        finals = dict(zip(copied, copies, strict=True))
        for param, result in wanted.items():
            self.values[result] = Lanes.of(finals.get(param) or self.vector(param))
