"""From cases to rows: who runs what, and in which order."""

from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

from benchmarks import cases
from benchmarks.results import MASAGO, MASAGO_ON_CPU, Row
from benchmarks.turns import Worker, rehearse, time_together, together


def case_rows(chosen, line_ups, rounds, time_limit):
    """Cases that share a title are timed together, so that one device can be held against another."""

    def line_up(case):
        """The CPU's times are slow to take, so a GPU's row has one only if it is held against that."""
        wanted = any(target.against == MASAGO_ON_CPU for target in case.targets)
        return {label: x for label, x in line_ups[case.device].items() if wanted or label != MASAGO_ON_CPU}

    entrants = {entrant for case in chosen for entrant in line_up(case).values()}
    workers = {entrant: Worker(*entrant, time_limit=time_limit) for entrant in sorted(entrants)}
    first_spelling = {case.title: case.full_title for case in reversed(chosen)}

    def cells(case):
        """For each label in the case's row, the worker and the title under which it runs the case."""
        return {
            label: (workers[name, device], case.full_title if name == MASAGO else first_spelling[case.title])
            for label, (name, device) in line_up(case).items()
        }

    def work_on(some, leave_out=()):
        work = {}
        for worker, title in dict.fromkeys(cell for case in some for cell in cells(case).values()):
            if (worker, title) not in leave_out:
                work.setdefault(worker, []).append(title)
        return work

    try:
        with ProcessPoolExecutor(mp_context=get_context("spawn")) as pool:
            references = pool.map(_compute_reference, *zip(*_references(chosen), strict=True))
            failures = rehearse(work_on(chosen), time_limit)
            list(references)
        for title in dict.fromkeys(case.title for case in chosen):
            alike = [case for case in chosen if case.title == title]
            outcomes = time_together(work_on(alike, failures), rounds)
            for case in alike:
                row = Row(case.full_title, case.device, case.targets)
                for label, cell in cells(case).items():
                    for outcome in [failures[cell]] if cell in failures else outcomes.get(cell, ()):
                        row.record(label, outcome)
                yield row
    finally:
        together(Worker.close, workers.values())


def _references(chosen):
    """A title and a spelling for each result that NumPy has to compute."""
    distinct = {
        (case.workload.spelt(spelling), case.size): (case.full_title, spelling)
        for case in chosen
        for spelling in ("", case.spelling)
    }
    return distinct.values()


def _compute_reference(full_title, spelling):
    case = cases.named(full_title)
    case.workload.spelt(spelling).reference(case.size)
