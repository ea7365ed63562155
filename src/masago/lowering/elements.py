"""The value of a node at an index: where fusion happens.

A stored node is loaded. Any other is computed on the spot, from its operands' values at the indices
that its views lead to. The builder remembers each, so readers of one element share its code.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

from masago import ir
from masago.graph import Access, Call, Excerpt, Graph, Map, Update, View, c_strides, is_input
from masago.ir.dtypes import INT32, INT64, carrier
from masago.ir.ranges import NARROW
from masago.lowering.affine import Affine, Interval, dot
from masago.lowering.checks import Failure
from masago.lowering.draft import Draft, NodeNumber, Slot

Emit = Callable[[], Sequence[ir.Value]]


class Elements:
    def __init__(self, graph: Graph, draft: Draft) -> None:
        self.graph = graph
        self.draft = draft
        self.indexer = draft.indexer
        # The results of one call are separate nodes, which all go by the first one's place.
        first: dict[int, int] = {}
        self.call_of = [first.setdefault(entry.call, place) for place, entry in enumerate(graph)]
        self._usual: set[ir.Block] = set()  # the sides of branches that only threads at an edge do not take

    def memory(self, place: int) -> ir.Memory:
        return self.draft.memory(Slot("entry", place), self.graph[place].operation.dtype)

    def through(self, view: View, flat: Affine) -> Affine:
        """The index in the base of element number `flat` of the view."""
        if view.is_contiguous:
            return flat + view.offset
        if view.is_uniform:
            return Affine((), view.offset)
        return dot(self.indexer.coordinates(flat, view.shape), view.strides) + view.offset

    def offset(self, place: int, view: View, alignment: int = 1) -> Affine:
        """The offset of a view that comes as a node's number."""

        def make() -> Affine:
            value = self.draft.scalar(NodeNumber(place, 0), INT32 if view.base_size <= NARROW else INT64)
            last = view.base_size - 1
            units = ir.assume(ir.cast(value, INT64), 0, last) >> alignment.bit_length() - 1
            return self.indexer.variable(units, 0, last // alignment) * alignment

        return ir.current().remember(("offset", place), make)

    def bind(self, place: int, flat: Affine, value: ir.Value) -> None:
        """Gives a value that the kernel has come by in another way."""
        ir.current().remember((place, flat), lambda: value)

    def at(self, place: int, flat: Affine) -> ir.Value:
        builder = ir.current()
        # Chains are long, so their links are visited with a stack and not by recursion.
        stack = [(place, flat, False)]
        while stack:
            node, index, ready = stack.pop()
            if ready:
                self.bind(node, index, self._compute(node, index))
            elif not builder.remembers((node, index)):
                stack.append((node, index, True))
                stack += [(*source, False) for source in self.sources(node, index)[::-1]]
        return builder.remember((place, flat), lambda: self._compute(place, flat))

    def store(self, places: Sequence[int], flats: Sequence[Affine]) -> None:
        """Computes and stores nodes at the indices. All loads come first, so that they overlap."""
        values = [{flat: self.at(place, flat) for flat in flats} for place in places]
        for place, found in zip(places, values, strict=True):
            self.draft.store(self.memory(place), found)

    def sources(self, place: int, flat: Affine) -> list[tuple[int, Affine]]:
        """The operands that a call takes an element of, and the index of each."""
        operation, operands = self.graph[place][:2]
        if not isinstance(operation, Call):
            return []
        accesses = operation.accesses[: operation.element_count]
        if isinstance(operation, Excerpt):
            view = accesses[0].view
            return [(operands[0], self.through(view, flat) + self.offset(place, view, operation.alignment))]
        return [(operand, self.through(x.view, flat)) for operand, x in zip(operands, accesses, strict=False)]

    def _compute(self, place: int, flat: Affine) -> ir.Value:
        operation = self.graph[place].operation
        if is_input(operation):
            return self._load(place, flat)
        if isinstance(operation, Update):
            return self._updated(place, operation, flat)
        assert isinstance(operation, Map)
        return ir.current().remember(
            ("call", self.call_of[place], flat),
            lambda: self.call(place, flat, [self.at(*source) for source in self.sources(place, flat)]),
        )[operation.output]

    def _load(self, place: int, flat: Affine) -> ir.Value:
        """Ahead of an edge's test, if that is safe: there it is shared, and overlaps with other loads."""
        builder, exists = ir.current(), Interval(flat, 0, self.graph[place].operation.size - 1)
        if self.indexer.holds_in_all_lanes(exists):
            memory = self.memory(place)
            return ir.add(ir.SafeLoad((self.indexer.emit(flat),), (ir.Value(memory.dtype),), memory))[0]
        if builder.block in self._usual:
            with builder.ahead(), self.indexer.before_given():
                if self.indexer.holds_from_start(exists):
                    return self._load(place, flat)
        return self.draft.load(self.memory(place), flat)

    def call(self, place: int, flat: Affine, elements: Sequence[ir.Value]) -> list[ir.Value]:
        """Emits a node's function on given elements, for its index `flat`."""
        inliner = Inliner(self, place, flat)
        if self.draft.target.lockstep:
            inliner.read_narrow_windows()
        return inliner.run(elements)

    def fill(self, place: int, source: int) -> ir.Value:
        """What a node's window holds beyond its array."""
        operation, operands, number_count, _ = self.graph[place]
        assert isinstance(operation, Call)
        later = sum(access.boundary == "constant" for access in operation.accesses[source:])
        dtype = self.graph[operands[source]].operation.dtype
        return ir.cast(self.draft.scalar(NodeNumber(place, number_count - later), carrier(dtype)), dtype)

    def guarded(self, intervals: Sequence[Interval], inside: Emit, outside: Emit) -> Sequence[ir.Value]:
        test = self.indexer.test(intervals)
        if isinstance(test, ir.Const):
            return inside() if test.value else outside()

        def side(emit: Emit, facts: Sequence[Interval], is_usual: bool) -> ir.Block:
            with ir.current().inside(ir.Block()) as block, self.indexer.given(facts):
                if is_usual:
                    self._usual.add(block)
                block.yields = tuple(emit())
            return block

        but_for_edge = self.indexer.fails_only_at_edge
        then = side(inside, intervals, all(map(but_for_edge, intervals)))
        orelse = side(outside, (), any(map(but_for_edge, self.indexer.opposites(intervals))))
        return ir.current().join(test, then, orelse)

    def _updated(self, place: int, update: Update, flat: Affine) -> ir.Value:
        old, new = self.graph[place].operands
        spans = update.region.as_box(update.shape)
        assert spans is not None
        strides = c_strides(update.region.shape)
        intervals, inner = [], Affine()
        for coordinate, span in zip(self.indexer.coordinates(flat, update.shape), spans, strict=True):
            distance = (coordinate + -span.start) * (1 if span.step > 0 else -1)
            count, between = self.indexer.divmod(distance, abs(span.step))
            intervals += [Interval(count, 0, span.length - 1), Interval(between, 0, 0)]
            if span.axis is not None:
                inner += count * strides[span.axis]
        return self.guarded(intervals, lambda: [self.at(new, inner)], lambda: [self.at(old, flat)])[0]


class Inliner(ir.Rewriter):
    """Emits one call of a node's function, with its reads resolved."""

    def __init__(self, elements: Elements, place: int, flat: Affine) -> None:
        super().__init__()
        self.elements, self.place, self.flat = elements, place, flat
        self.draft, self.indexer = elements.draft, elements.indexer
        operation, self.operands = elements.graph[place][:2]
        assert isinstance(operation, Call)
        self.operation = operation
        self.origin = operation.origin if isinstance(operation, Map) else None

    def coordinates(self) -> list[Affine]:
        found = self.indexer.coordinates(self.flat, self.operation.shape)
        return [a + b for a, b in zip(found, self.origin, strict=True)] if self.origin else found

    def run(self, elements: Sequence[ir.Value]) -> list[ir.Value]:
        function = self.operation.function
        args = list(elements)
        if isinstance(self.operation, Map) and self.operation.indexed:
            # The indexer may have lost track of a coordinate's range; it is within the array all the same.
            starts = self.origin or [0] * len(self.operation.shape)
            for coordinate, start, extent in zip(
                self.coordinates(), starts, self.operation.shape, strict=True
            ):
                args.append(ir.assume(self.indexer.bounded(coordinate), start, start + extent - 1))
                if not isinstance(args[-1], ir.Const):
                    ir.current().remember(("coordinate", args[-1]), lambda: coordinate)  # noqa: B023
        for number, param in enumerate(function.params[len(args) :]):
            args.append(self.draft.scalar(NodeNumber(self.place, number), param.dtype))
        self.values.update(zip(function.params, args, strict=True))
        return self.inline(function.body)

    def read_narrow_windows(self) -> None:
        """Ahead of the function's branches, under whose masks a SIMD unit would load them lane by lane."""
        for source, offsets in self.operation.window_reads if isinstance(self.operation, Map) else ():
            operand = self.elements.graph[self.operands[source]].operation
            if offsets is not None and is_input(operand) and operand.dtype.itemsize < 4:
                self.read_window(
                    source, self.operation.accesses[source], [ir.const(x, INT64) for x in offsets]
                )

    def rewrite(self, instr: ir.Instr, args: list[ir.Value]) -> Sequence[ir.Value]:
        if isinstance(instr, ir.Check):
            details = (self.indexer.bounded(self.flat), *args[1:])
            site = ir.Site(instr.site.error, instr.site.position)
            dtypes = tuple(detail.dtype for detail in details)
            self.draft.failures[site] = Failure(site, self.operation.shape, self.origin, dtypes)
            return ir.add(ir.Check((args[0], *details), (), site))
        if not isinstance(instr, ir.Read | ir.Extent):
            return super().rewrite(instr, args)
        source = self.operation.element_count + instr.source
        access = self.operation.accesses[source]
        if isinstance(instr, ir.Extent):
            return [self.draft.size(access.view.shape[instr.axis])]
        if access.kind == "window":
            return [self.read_window(source, access, args)]
        if access.view.size == 0:
            return [ir.const(0, instr.results[0].dtype)]
        return [self.read(source, [*map(self.table_index, args, access.view.shape)])]

    def table_index(self, value: ir.Value, extent: int) -> Affine:
        """Equal values share an atom, and coordinates stay symbolic, so gathered rows load as vectors."""

        def variable() -> Affine:
            return self.indexer.variable(ir.assume(value, 0, extent - 1), 0, extent - 1)

        builder, coordinate = ir.current(), ("coordinate", value)
        return builder.remember(
            coordinate if builder.remembers(coordinate) else ("index", value, extent), variable
        )

    def read(self, source: int, coordinates: Sequence[Affine]) -> ir.Value:
        view = self.operation.accesses[source].view
        return self.elements.at(self.operands[source], dot(coordinates, view.strides) + view.offset)

    def read_window(self, source: int, access: Access, offsets: Sequence[ir.Value]) -> ir.Value:
        assert isinstance(self.operation, Map)
        reach = self.operation.reach or [(0, 0)] * len(offsets)
        wanted = [
            coordinate + self.indexer.variable(ir.assume(offset, *bounds), *bounds)
            for coordinate, offset, bounds in zip(self.coordinates(), offsets, reach, strict=True)
        ]
        intervals = [Interval(x, 0, extent - 1) for x, extent in zip(wanted, access.view.shape, strict=True)]
        if access.boundary == "constant":
            return self.elements.guarded(
                intervals,
                lambda: [self.read(source, wanted)],
                lambda: [self.elements.fill(self.place, source)],
            )[0]
        return self.read(source, [self.fold_inside(interval, access) for interval in intervals])

    def fold_inside(self, interval: Interval, access: Access) -> Affine:
        """The coordinate that the boundary rule reads for one that may be outside."""
        inside = self.indexer.test([interval])
        coordinate, _, last = interval
        if isinstance(inside, ir.Const) and inside.value:
            return coordinate
        if last == 0:
            return Affine()
        size, value = self.draft.size, self.indexer.bounded(coordinate)
        if access.boundary == "edge":
            return self.indexer.variable(ir.emit("min", ir.emit("max", value, 0), size(last)), 0, last)
        mirror = 2 * last + (access.boundary == "symmetric")
        period = last + 1 if access.boundary == "wrap" else mirror + (access.boundary == "symmetric")
        low, high = self.indexer.bounds(coordinate)
        if -period <= low and high < 2 * period:
            value = ir.select(value >= size(period), value - size(period), value)
            value = ir.select(value < 0, value + size(period), value)
        else:
            value = value % size(period)
        if access.boundary != "wrap":
            value = ir.select(value > size(last), size(mirror) - value, value)
        return self.indexer.variable(ir.assume(value, 0, last), 0, last)
