"""Prints loads, stores and atomics, in the cheapest way that the index's stride and the mask allow."""

from __future__ import annotations

from masago import ir
from masago.backends.cpu.assembly import I32, I64, Term, Type, constant, stored_type, zero
from masago.backends.cpu.lanes import Lanes, VectorWriter
from masago.device import ALIGNMENT, PAGE_BYTES

# Up to this stride, loading the gaps too and dropping them is quicker than a gather.
_WIDEST_STRIDE = 6


def shared_layout(kernel: ir.Kernel) -> tuple[dict[ir.Memory, int], int]:
    """Where each shared array lies in a thread's scratch memory, and the bytes that all of them take."""
    offsets, size = {}, 0
    for memory in kernel.shared:
        offsets[memory] = size
        size += -(-(memory.shared_length or 1) * memory.dtype.itemsize // ALIGNMENT) * ALIGNMENT
    return offsets, size


class Access:
    """The ways to reach one array. Values are as they lie in memory: a bool is a byte."""

    def __init__(self, out: VectorWriter, memory: ir.Memory, start: Term) -> None:
        self._out = out
        self._memory, self._start = memory, start
        self._element = stored_type(memory.dtype)
        self._vector = self._element.times(out.lanes)
        self._alignment = constant(I32, memory.dtype.itemsize)
        self._can_mask = out.processor.masks_accesses(memory.dtype.itemsize)
        self._can_gather = out.processor.has_mask_registers and memory.dtype.itemsize >= 4

    def onwards(self, index: Term) -> Access:
        """The part of the array that starts there."""
        return Access(self._out, self._memory, self._address(index))

    def load(self, index: Lanes, is_safe: bool) -> Term:
        """A scalar if the index is uniform, in which case some lane must be active."""
        out, stride = self._out, index.stride
        if stride == 0:
            return self._load_one(index.scalar)
        if stride is None or abs(stride) > _WIDEST_STRIDE:
            return self._gather(index)
        if is_safe or not out.active:
            return self._load_whole(index, stride)
        if abs(stride) == 1 and self._can_mask:
            mask = self._in_order(out.active, stride)
            return self._in_order(self._masked_read("load", self._lowest(index), mask), stride)
        # Inactive lanes may read too, if they stay in the page of an active one.
        is_near = out.binary("and", out.any(out.active), self._is_in_one_page(index, stride))
        whole = out.binary("or", is_near, out.all(out.active))
        return out.branch(whole, lambda: [self._load_whole(index, stride)], lambda: [self._gather(index)])[0]

    def store(self, index: Lanes, value: Lanes) -> None:
        """If the index is uniform, some lane must be active."""
        out, stride = self._out, index.stride
        if stride == 0:
            out.store(self._of_an_active_lane(value), self._address(index.scalar))
        elif stride in (1, -1):
            vector, lowest = self._in_order(out.vector(value), stride), self._lowest(index)

            def store_part() -> None:
                if self._can_mask:
                    self._masked_write("store", vector, lowest, self._in_order(self._active(), stride))
                else:
                    self._scatter(index, value)

            # Even where there is a masked store, it can be ten times slower than a plain one.
            if out.active:
                out.branch(out.all(out.active), lambda: out.store(vector, lowest), store_part)
            else:
                out.store(vector, lowest)
        else:
            self._scatter(index, value)

    def prefetch(self, index: Term) -> None:
        for_reading, into_level_2, as_data = (constant(I32, x) for x in (0, 2, 1))
        address = self._address(index)
        self._out.do(self._out.call("void", "llvm.prefetch.p0", address, for_reading, into_level_2, as_data))

    def atomic(self, op: str, index: Term, value: Term) -> Term:
        """For one lane."""
        opcode = "umax" if op == "max" else op
        return self._out.emit(I32, f"atomicrmw {opcode} {self._address(index)}, {value} monotonic")

    def _address(self, index: Term) -> Term:
        return self._out.offset(self._start, self._element, index)

    def _load_one(self, index: Term) -> Term:
        return self._out.load(self._element, self._address(index))

    def _lowest(self, index: Lanes) -> Term:
        """The lowest address of any lane of a linear index."""
        first, stride = self._address(index.scalar), index.stride or 0
        return first if stride > 0 else self._out.offset(first, self._element, stride * (self._out.lanes - 1))

    def _in_order(self, vector: Term, stride: int) -> Term:
        """From the order of the lanes to that of their addresses, or back."""
        return vector if stride > 0 else self._out.shuffle(reversed(range(self._out.lanes)), vector)

    def _active(self) -> Term:
        return self._out.active or constant(self._vector.of("i1"), True)

    def _is_in_one_page(self, index: Lanes, stride: int) -> Term:
        out, nbytes = self._out, self._out.lanes * abs(stride) * self._memory.dtype.itemsize
        place = out.binary("and", out.convert("ptrtoint", self._lowest(index), I64), PAGE_BYTES - 1)
        return out.compare("sle", place, constant(I64, PAGE_BYTES - nbytes))

    def _load_whole(self, index: Lanes, stride: int) -> Term:
        out, lowest, step = self._out, self._lowest(index), abs(stride)
        if step == 1:
            return self._in_order(out.load(self._vector, lowest), stride)
        # Two halves, of which the second is moved back so that it ends at the last lane's element.
        half, overlap = out.lanes * step // 2, step - 1
        type = self._element.times(half)
        low, high = out.load(type, lowest), out.load(type, out.offset(lowest, self._element, half - overlap))
        places = [place if place < half else place + overlap for place in range(0, 2 * half, step)]
        return self._in_order(out.shuffle(places, low, high), stride)

    def _gather(self, index: Lanes) -> Term:
        out = self._out
        if self._can_gather:
            return self._masked_read("gather", self._address(out.vector(index)), self._active())
        return out.lane_by_lane([index], self._load_one, out.active)[0]

    def _scatter(self, index: Lanes, value: Lanes) -> None:
        out = self._out
        if self._can_gather:
            self._masked_write("scatter", out.vector(value), self._address(out.vector(index)), self._active())
        else:
            out.lane_by_lane([index, value], lambda place, x: out.store(x, self._address(place)), out.active)

    def _of_an_active_lane(self, value: Lanes) -> Term:
        out = self._out
        if value.stride == 0:
            return value.scalar
        lane = out.lowest(out.bits(self._active()))
        return out.emit(self._element, f"extractelement {out.vector(value)}, {lane}")

    def _masked_read(self, kind: str, where: Term, mask: Term) -> Term:
        out, type = self._out, self._vector
        name = _masked_intrinsic(kind, type, where)
        return out.emit(type, out.call(type.text, name, where, self._alignment, out.truth(mask), zero(type)))

    def _masked_write(self, kind: str, vector: Term, where: Term, mask: Term) -> None:
        out = self._out
        name = _masked_intrinsic(kind, vector.type, where)
        out.do(out.call("void", name, vector, where, self._alignment, out.truth(mask)))


def _masked_intrinsic(kind: str, type: Type, where: Term) -> str:
    return f"llvm.masked.{kind}.{type.suffix}.{where.type.suffix}"
