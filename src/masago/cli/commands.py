"""The commands, their options, and what they print."""

from __future__ import annotations

import re
from contextlib import ExitStack
from importlib import import_module
from pathlib import Path
from typing import Annotated, NoReturn

import typer
from rich import box
from rich.console import Console
from rich.table import Column, Table

import masago as mg
from masago.cli import digits
from masago.cli.comparison import Comparison, compare, count_launches
from masago.cli.hardware import bandwidth, launch_seconds
from masago.cli.pictures import save_picture
from masago.cli.scenes import SCENES, WORKLOADS
from masago.device import Device
from masago.errors import DeviceError
from masago.runtime.devices import automatic, named, survey
from masago.runtime.placement import has_float64

app = typer.Typer(
    help="Plain Python functions and NumPy code as fused kernels, on GPUs and CPU cores.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
_DeviceOption = Annotated[
    str | None, typer.Option(help="Such as cpu, cuda:1 or vulkan.", show_default="the best one")
]
_ModelOption = Annotated[
    Path | None, typer.Option(help="An UltraFace ONNX file.", show_default="download slim-320")
]


@app.command()
def devices() -> None:
    """List the devices, and why any device or back end is unavailable."""
    surveyed = survey()
    for name, found in surveyed.items():
        status = f"unavailable: {found}" if isinstance(found, DeviceError) else _describe(found)
        typer.echo(f"{name:9} {status}")
    if any(name.startswith("vulkan") and not isinstance(x, DeviceError) for name, x in surveyed.items()):
        typer.echo("vulkan:pi the first Vulkan device, held to the limits of a Raspberry Pi")


@app.command()
def demo(
    device: _DeviceOption = None,
    output: Annotated[Path, typer.Option(help="The folder for the pictures.")] = Path(),
) -> None:
    """Draw the Mandelbrot set and simulate heat, and time both beside NumPy."""
    try:
        chosen = named(device) or automatic()
    except (DeviceError, ValueError) as error:
        _fail(str(error))
    try:
        output.mkdir(parents=True, exist_ok=True)
        typer.echo(f"Running on {chosen.name}: {_describe(chosen)}")
        with mg.device(chosen.name):
            _show_scenes(output)
    except DeviceError as error:
        _fail(str(error))
    except BrokenPipeError:
        raise  # the report's reader has gone, which typer takes quietly
    except OSError as error:
        _fail(f"cannot write pictures to {output}: {error.strerror}")


@app.command()
def bench(
    device: Annotated[
        list[str] | None,
        typer.Option(help="Such as cpu, cuda:1 or vulkan:pi. Repeat it for several.", show_default="all"),
    ] = None,
    model: _ModelOption = None,
) -> None:
    """Measure each device's bandwidth and latency, and time a few workloads, training and face detection."""
    if model and not model.is_file():
        _fail(f"the model {model} is no file")
    model, why_no_faces = _face_model(model)
    names = list(dict.fromkeys(device or mg.devices()))
    failed = []
    for name in names:
        try:
            _bench_device(named(name) or automatic(), model)
        except BrokenPipeError:
            raise
        except Exception as error:  # whatever is wrong with one device, the others are still worth timing
            _complain(f"{name}: {str(error) or type(error).__name__}")
            failed.append(name)
    if len(failed) < len(names):
        for scene in WORKLOADS:
            typer.echo(f"{scene.name}: {scene.description}")
        typer.echo("All in float32. The speed-up counts the upload and the readback too.")
        if why_no_faces:
            typer.echo(f"Face detection was not timed: {why_no_faces}")
    if failed:
        raise typer.Exit(1)


@app.command()
def mnist(
    pictures: Annotated[
        list[Path] | None, typer.Argument(help="Pictures to classify, of one digit each.", show_default=False)
    ] = None,
    data: Annotated[
        Path | None, typer.Option(help="A folder of IDX files, gzipped or not.", show_default="download them")
    ] = None,
    device: _DeviceOption = None,
    weights: Annotated[
        Path | None,
        typer.Option(help="Do not train: classify the pictures, or else the test set, with these."),
    ] = None,
    output: Annotated[Path, typer.Option(help="The file for the trained weights.")] = Path(
        "mnist.safetensors"
    ),
    epochs: Annotated[int, typer.Option(min=1)] = 5,
    batch: Annotated[int, typer.Option(min=1, help="Digits in each step.")] = 64,
    rate: Annotated[float, typer.Option(min=0, help="The first epoch's learning rate.")] = 0.05,
    seed: Annotated[int, typer.Option(min=0, max=2**63 - 1, help="For the weights and the shuffling.")] = 0,
    mirror: Annotated[str, typer.Option(help="Where to download from.")] = digits.MIRROR,
) -> None:
    """Train a 784-128-10 network on MNIST's handwritten digits, or classify with saved weights."""
    from masago.cli import mnist, network  # the other commands start sooner without them

    if pictures and not weights:
        _fail("to classify pictures, name the saved weights with --weights; for the IDX files, use --data")
    if not weights and (output.is_dir() or not output.parent.is_dir()):
        _fail(f"cannot save the weights as {output}: name a file in a folder that exists")
    try:
        chosen, clock = named(device) or automatic(), mnist.Clock()
        with mg.device(chosen.name):
            params = network.load(weights) if weights else None
            if pictures:
                mnist.classify(params, pictures)
                return
            typer.echo(f"Running on {chosen.name}: {_describe(chosen)}")
            test_set = digits.read_digits("t10k", data, mirror)
            if params is None:
                params = mnist.train(
                    digits.read_digits("train", data, mirror), clock, epochs, batch, rate, seed
                )
                mnist.save(params, output, clock)
            mnist.test(params, test_set, clock)
            clock.report()
    except BrokenPipeError:
        raise
    except (DeviceError, ValueError, OSError) as error:
        _fail(str(error))


@app.command()
def faces(
    source: Annotated[
        str, typer.Argument(help="A camera such as 0, /dev/video0 or picamera; a video or picture; or -.")
    ],
    device: _DeviceOption = None,
    model: _ModelOption = None,
    output: Annotated[Path | None, typer.Option(help="A video or picture file for the frames.")] = None,
    json: Annotated[bool, typer.Option("--json", help="Print a line of JSON for each frame.")] = False,
    threshold: Annotated[float, typer.Option(min=0, max=1, help="The least score of a face.")] = 0.7,
    crowd: Annotated[bool, typer.Option("--crowd", help="Also search tiles, for small faces.")] = False,
    motion: Annotated[bool, typer.Option("--motion", help="Search only where the picture changes.")] = False,
    motion_level: Annotated[float, typer.Option(min=0, help="The least change that counts, of 255.")] = 8,
    size: Annotated[str | None, typer.Option(help="Of a camera's or of raw frames, such as 640x480.")] = None,
    format: Annotated[str | None, typer.Option(help="yuyv, mjpeg, rgb, grey or grey16.")] = None,
    fps: Annotated[float | None, typer.Option(help="Of a camera or of raw frames.")] = None,
    live: Annotated[
        bool, typer.Option("--live", help="Treat a file or pipe as a camera: drop frames rather than lag.")
    ] = False,
    frames: Annotated[int | None, typer.Option(min=1, help="Stop after this many.")] = None,
    window: Annotated[bool, typer.Option(help="Show the frames.")] = True,
) -> None:
    """Find and count faces. In the window, D switches between the CPU and the GPU, and Q quits."""
    from masago.cli.faces import TITLE, Settings, Watcher

    try:
        if output and output.exists() and Path(source).exists() and output.samefile(source):
            raise ValueError(f"{output} is the source: name another file for the output")
        chosen = (named(device) or automatic()).name
        settings = Settings(model, chosen, threshold, crowd, motion, motion_level, json)
        with ExitStack() as stack:
            camera = mg.vision.Camera(source, size=_size(size), format=format, fps=fps, live=live or None)
            watcher = Watcher(stack.enter_context(camera), settings, _complain)
            stack.callback(watcher.report)
            if output:
                watcher.file = stack.enter_context(mg.vision.Display(output, fps=camera.fps))
            if window:
                try:
                    watcher.window = stack.enter_context(mg.vision.Display(title=TITLE))
                except (mg.vision.NoScreenError, ImportError) as error:
                    _complain(f"{error}. Going on without a window.")
            watcher.run(frames)
    except BrokenPipeError:
        raise
    except (DeviceError, ValueError, OSError, ImportError, MemoryError, NotImplementedError) as error:
        _fail(str(error))


def _size(text: str | None) -> tuple[int, int] | None:
    if text is None:
        return None
    if not (match := re.fullmatch(r"(\d+)x(\d+)", text.lower())):
        raise ValueError(f"a size is the width and the height, such as 640x480, not {text}")
    return int(match[1]), int(match[2])


def _describe(device: Device) -> str:
    notes = [device.description]
    if device.software:
        notes.append("software renderer")
    if not has_float64(device):
        notes.append("no float64")
    return "; ".join(notes)


def _face_model(given: Path | None) -> tuple[Path | None, str]:
    """The model, or else why there is none."""
    try:
        import_module("masago.onnx")
        return given or mg.vision.faces.default_model(), ""
    except (ImportError, ValueError) as error:
        return None, str(error)


def _bench_device(device: Device, model: Path | None) -> None:
    from masago.cli import applications  # the other commands start sooner without it

    typer.echo(f"{device.name}: {_describe(device)}")
    with mg.device(device.name):
        size, speed = bandwidth(device.compiler.target.max_buffer_bytes)
        typer.echo(
            f"  Memory bandwidth  {speed / 1e9:.1f} GB/s, reading and writing arrays of {size >> 20} MiB"
        )
        typer.echo(
            f"  Launch latency    {launch_seconds() * 1e6:.0f} us, from the call until it has finished"
        )
        runs = {scene.name: compare(scene) for scene in WORKLOADS}
    table = _table("ms", "Upload", "Compute", "Readback", "NumPy", "Speed-up")
    for name, run in runs.items():
        times = (f"{seconds * 1e3:.2f}" for seconds in (*run.stages, run.numpy_seconds))
        table.add_row(name, *times, *_verdict(run))
    Console().print(table)
    _require_equal(runs)
    with mg.device(device.name):
        epoch = f"{applications.STEPS} steps of {applications.BATCH} digits, 784-128-10"
        typer.echo(f"  Training epoch    {applications.epoch_seconds() * 1e3:.1f} ms, {epoch}")
        if model:
            seconds = applications.detection_seconds(model, device.name)
            typer.echo(
                f"  Face detection    {seconds * 1e3:.2f} ms, from a 640x480 frame to boxes, with transfers"
            )
    typer.echo()


def _show_scenes(folder: Path) -> None:
    table = _table("", "Launches", "First run", "masago", "NumPy", "Speed-up")
    paths, runs = [], {}
    for scene in SCENES:
        run = runs[scene.name] = compare(scene)
        paths.append(folder / f"{scene.name}.png")
        save_picture(run.result, paths[-1])
        times = (f"{seconds * 1e3:.1f} ms" for seconds in (run.first_seconds, run.seconds, run.numpy_seconds))
        table.add_row(scene.name, str(count_launches(scene)), *times, *_verdict(run))
    Console().print(table)
    for scene, path in zip(SCENES, paths, strict=True):
        typer.echo(f"{path}: {scene.description}")
    typer.echo("A launch runs one fused kernel. The first run also compiles, or reads the disk cache.")
    _require_equal(runs)


def _table(corner: str, *figures: str) -> Table:
    columns = (Column(name, justify="right") for name in figures)
    return Table(corner, *columns, "Results", box=box.SIMPLE_HEAD, collapse_padding=True)


def _verdict(run: Comparison) -> tuple[str, str]:
    return f"{run.speedup:.{1 if run.speedup >= 1 else 2}f}x", "match" if run.equal else "DIFFER"


def _require_equal(runs: dict[str, Comparison]) -> None:
    if wrong := " and ".join(name for name, run in runs.items() if not run.equal):
        raise DeviceError(
            f"the results of {wrong} differ from NumPy's, which is a fault in masago or the driver"
        )


def _complain(message: str) -> None:
    typer.echo(f"masago: {message}", err=True)


def _fail(message: str) -> NoReturn:
    _complain(message)
    raise typer.Exit(1)
