"""Times masago beside every installed peer, and prints a Markdown table. Progress goes to stderr."""

import argparse
import os
import re
import sys
import tempfile
from pathlib import Path

from benchmarks import cases, contestants, report, startup
from benchmarks.contest import case_rows
from benchmarks.results import MASAGO, MASAGO_ON_CPU, MASAGO_ON_CUDA
from benchmarks.workloads import REFERENCES
from masago.backends import cuda
from masago.errors import DeviceError
from masago.runtime.devices import named

STARTUP = "startup"
DEVICES = ("cuda", "vulkan", "cpu")


GROUPS = {
    "stencils": [case for case in cases.DEFAULT if isinstance(case.size, cases.Size)],
    "neighbours": cases.NEIGHBOURS,
    "untuned": cases.UNTUNED,
}
# A workload's own name stands for its usual rows.
_NAMED = cases.DEFAULT + cases.UNTUNED


def _names(chosen):
    return list(dict.fromkeys(case.workload.name for case in chosen))


def _cases_called(name):
    return GROUPS.get(name) or [case for case in _NAMED if case.workload.name == name]


def parse_arguments():
    default, everyone = [*_names(cases.DEFAULT), STARTUP], list(contestants.ENTRIES)
    workloads = [*default, *_names(cases.UNTUNED), *GROUPS]
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    add = parser.add_argument
    add("--devices", nargs="+", choices=DEVICES, help="default: all but software renderers")
    add("--workloads", nargs="+", choices=workloads, default=default, help="default: those with targets")
    add("--rows", type=re.compile, default="", metavar="REGEX", help="only the rows whose titles match")
    add(
        "--only",
        nargs="+",
        choices=everyone,
        default=everyone,
        help="default: masago and all installed peers",
    )
    add("--rounds", type=int, default=1, help="time each so often, and report the median")
    add("--time-limit", type=float, default=600, metavar="SECONDS", help="for one contestant on one row")
    add("--json", type=Path, metavar="FILE", help="also write every contestant's times here")
    arguments = parser.parse_args()
    if arguments.rounds < 1:
        parser.error("--rounds must be at least 1")
    return arguments


def is_present(device):
    try:
        if device == "cuda":
            cuda.count()
        elif device == "vulkan" and named(device).software:
            raise DeviceError("there is only a software renderer")
    except DeviceError as error:
        print(f"Leaving out {device}: {error}", file=sys.stderr)
        return False
    return True


def is_ready(case):
    if lack := case.workload.lack():
        print(f"Leaving out {case.full_title} on {case.device}: {lack}", file=sys.stderr)
    return not lack


def line_ups(devices, names):
    """For each device, what its rows call each contestant, and that one's name and device."""

    def on(device):
        return {name: (name, device) for name in names if contestants.can_run(name, device)}

    found = {device: on(device) for device in devices}
    if "vulkan" in devices and ("cuda" in devices or is_present("cuda")):
        found["vulkan"] |= {MASAGO_ON_CUDA if name == MASAGO else name: x for name, x in on("cuda").items()}
    for device in devices:
        if device != "cpu" and MASAGO in names:
            found[device][MASAGO_ON_CPU] = MASAGO, "cpu"
    return found


def measured_rows(arguments):
    devices = arguments.devices or list(filter(is_present, DEVICES))
    called = dict.fromkeys(case for name in arguments.workloads for case in _cases_called(name))
    chosen = [
        x for x in called if x.device in devices and arguments.rows.search(x.full_title) and is_ready(x)
    ]
    yield from case_rows(chosen, line_ups(devices, arguments.only), arguments.rounds, arguments.time_limit)
    if STARTUP in arguments.workloads:
        for device in startup.DEVICES:
            if device in devices:
                yield from startup.first_call_rows(device, arguments.only, arguments.rounds)
        yield startup.import_row(arguments.rounds)


def main():
    arguments, rows = parse_arguments(), []
    print(report.heading(), flush=True)
    with tempfile.TemporaryDirectory() as os.environ[REFERENCES]:
        for row in measured_rows(arguments):
            rows.append(row)
            print(report.as_markdown(row), flush=True)
            if arguments.json:
                arguments.json.write_text(report.as_json(rows), encoding="utf-8")
    print("", *report.failures(rows), sep="\n")
    return int(any(MASAGO in row.failures for row in rows))


if __name__ == "__main__":
    sys.exit(main())
