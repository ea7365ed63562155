"""Weights as views of a few device arrays, since a small GPU binds only 8 buffers to a kernel."""

from __future__ import annotations

from typing import Any

import numpy as np

import masago as mg
from masago.onnx.reading import Graph

_ALIGNMENT = 16  # elements, for vector loads
_PACK_BYTES = 2**26  # well within any device's largest buffer


def upload(graph: Graph, on_host: list[bool], device: str | None) -> dict[str, mg.Array]:
    """The constants that only the device needs."""
    steps = [step for step, host in zip(graph.steps, on_host, strict=True) if not host]
    hosts = {x for step, host in zip(graph.steps, on_host, strict=True) if host for x in step.operands}
    hosts.update(x for step in graph.steps for x in step.settings)
    filters = {step.inputs[1] for step in steps if step.operator.name == "Conv"}
    packs: dict[np.dtype[Any], list[dict[str, Any]]] = {}
    for name in dict.fromkeys(x for step in steps for x in step.operands):
        value = graph.constants.get(name)
        if value is None or value.size <= 1 or name in hosts:
            continue
        alike = packs.setdefault(value.dtype, [{}])
        if alike[-1] and sum(x.nbytes for x in alike[-1].values()) + value.nbytes > _PACK_BYTES:
            alike.append({})
        alike[-1][name] = value
    found: dict[str, mg.Array] = {}
    for alike in packs.values():
        for pack in alike:
            found |= _views(pack, filters, device)
    return found


def _views(pack: dict[str, Any], filters: set[str], device: str | None) -> dict[str, mg.Array]:
    # A filter lies as (row, column, input, output), which is how a channels-last convolution reads it.
    orders = {
        name: (*range(2, x.ndim), 1, 0) if name in filters and x.ndim > 2 else tuple(range(x.ndim))
        for name, x in pack.items()
    }
    laid = {name: x.transpose(orders[name]) for name, x in pack.items()}
    pieces = [np.pad(x.ravel(), (0, -x.size % _ALIGNMENT)) for x in laid.values()]
    whole, start, found = mg.asarray(np.concatenate(pieces), device=device), 0, {}
    for (name, x), piece in zip(laid.items(), pieces, strict=True):
        found[name] = (
            whole[start : start + x.size].reshape(x.shape).transpose(np.argsort(orders[name]).tolist())
        )
        start += piece.size
    return found
