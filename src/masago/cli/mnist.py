"""The work of `masago mnist`, and its report."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from time import perf_counter
from typing import Any

import numpy as np
import typer
from rich.console import Console
from rich.progress import Progress

import masago as mg
from masago import nn, random
from masago.cli import network
from masago.cli.digits import Digits, read_picture


class Clock:
    """`mg.profile` would wait for every kernel, and so slow the training down."""

    def __init__(self) -> None:
        self.seconds = dict.fromkeys(("upload", "compute", "readback"), 0.0)
        self.last = 0.0

    @contextmanager
    def timing(self, phase: str) -> Iterator[None]:
        start = perf_counter()
        yield
        mg.synchronize()
        self.last = perf_counter() - start
        self.seconds[phase] += self.last

    def upload(self, digits: Digits) -> Any:
        with self.timing("upload"):
            return mg.eval(nn.tree_map(mg.asarray, digits))

    def report(self) -> None:
        times = ", ".join(f"{phase} {seconds * 1e3:.1f} ms" for phase, seconds in self.seconds.items())
        typer.echo(f"Time: {times}. Computing includes compiling.")


def train(digits: Digits, clock: Clock, epochs: int, batch: int, rate: float, seed: int) -> Any:
    """The weights, on the device. The rate falls in equal steps from one epoch to the next."""
    if batch > len(digits.labels):
        raise ValueError(f"a batch of {batch} is more than the {len(digits.labels)} digits to train on")
    digits, params = clock.upload(digits), network.initial(seed)
    velocity, console = nn.sgd_state(params), Console(highlight=False)
    with Progress(console=console, transient=True, disable=not console.is_terminal) as progress:
        for done in progress.track(range(epochs), description="Training"):
            key, slowed = random.derive(seed, 2, done), rate * (1 - done / epochs)
            with clock.timing("compute"):
                params, velocity, losses = network.epoch(params, velocity, digits, key, batch, slowed)
            seconds = clock.last
            with clock.timing("readback"):
                loss = losses.numpy().mean()
            if not np.isfinite(loss):
                raise ValueError(f"the loss became {loss} in epoch {done + 1}; try a lower --rate")
            console.print(f"Epoch {done + 1}: mean loss {loss:.4f}, {seconds * 1e3:.1f} ms")
    return params


def save(params: Any, path: Path, clock: Clock) -> None:
    with clock.timing("readback"):
        on_host = nn.tree_map(mg.Array.numpy, params)
    nn.save(path, on_host)
    typer.echo(f"Saved the weights in {path}")


def test(params: Any, digits: Digits, clock: Clock) -> None:
    images, labels = clock.upload(digits)
    with clock.timing("compute"):
        matches = mg.eval((network.logits(params, images).argmax(1) == labels).sum())
    with clock.timing("readback"):
        right = int(matches)
    typer.echo(f"Test accuracy: {right / len(labels):.2%} ({right} of {len(labels)})")


def classify(params: Any, pictures: Sequence[Path]) -> None:
    images = mg.asarray(np.stack([read_picture(path) for path in pictures]))
    for path, chances in zip(pictures, nn.softmax(network.logits(params, images)).numpy(), strict=True):
        typer.echo(f"{path}: {chances.argmax()} ({chances.max():.0%})")
