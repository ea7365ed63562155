"""What a run finds, and how it is judged."""

import statistics
from dataclasses import dataclass, field

MASAGO = "masago"
MASAGO_ON_CUDA = "masago on cuda"  # what Vulkan is held against
MASAGO_ON_CPU = "masago on cpu"  # what a GPU is held against, where transfers count
UNGATED = "masago ungated"
HAND_CUDA = "hand-cuda"
COPY = "copy"  # not a peer but a limit: it moves as many bytes as the workload must


@dataclass(frozen=True)
class Target:
    """masago is at least `speedup` times as fast as one contestant, or by default as the fastest peer."""

    speedup: float
    against: str | None = None


@dataclass
class Row:
    title: str
    device: str
    targets: tuple[Target, ...]
    seconds: dict[str, float] = field(default_factory=dict)
    failures: dict[str, str] = field(default_factory=dict)
    rounds: dict[str, list[float]] = field(default_factory=dict)  # the times that `seconds` are medians of

    def record(self, contestant, outcome):
        """Adds the outcome of one round."""
        if failed(outcome):
            self.failures[contestant] = outcome
        else:
            self.rounds.setdefault(contestant, []).append(outcome)
            self.seconds[contestant] = statistics.median(self.rounds[contestant])

    @property
    def fastest_peer(self):
        peers = [
            name
            for name in self.seconds
            if name not in (MASAGO, MASAGO_ON_CUDA, MASAGO_ON_CPU, UNGATED, COPY)
        ]
        return min(peers, key=self.seconds.get, default=None)

    def speedup(self, against=None):
        """How many times as fast masago is; None if either side was not timed."""
        against = against or self.fastest_peer
        if MASAGO in self.seconds and against in self.seconds:
            return self.seconds[against] / self.seconds[MASAGO]
        return None

    @property
    def met(self):
        """None if there is no target, or if none is missed but one could not be judged."""
        reached = [(self.speedup(target.against), target.speedup) for target in self.targets]
        if any(speedup and speedup < wanted for speedup, wanted in reached):
            return False
        return True if reached and all(speedup for speedup, _ in reached) else None


def failed(outcome):
    """An outcome is a result, such as a time in seconds, or the reason why there is none."""
    return isinstance(outcome, str)
