"""UltraFace slim-320, the network alone: its file, its input, and its check against ONNX Runtime."""

import os
import tempfile
from importlib.util import find_spec
from pathlib import Path

import numpy as np

from benchmarks.workloads import Workload, random

MODEL = "models/version-slim-320.onnx"
_FLOAT32_ERROR, _TF32_ERROR = 1e-4, 2e-2


def data(name):
    return Path(os.environ.get("MASAGO_DATA", ""), name)


def session(threads, save_to=None):
    import onnx
    import onnxruntime

    # The file lists its weights as inputs too, which would keep ONNX Runtime from folding them.
    model = onnx.load(data(MODEL))
    for port in [x for x in model.graph.input if x.name != "input"]:
        model.graph.input.remove(port)
    model.ir_version = 7
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, 3
    if save_to:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
        options.optimized_model_filepath = save_to
    return onnxruntime.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])


def folded():
    """The nodes and the constants, once batch norm and the arithmetic of shapes are folded."""
    import onnx

    with tempfile.TemporaryDirectory() as folder:
        session(1, path := f"{folder}/folded.onnx")
        graph = onnx.load(path).graph
    nodes = [
        (
            x.op_type,
            [*x.input],
            x.output[0],
            {a.name: onnx.helper.get_attribute_value(a) for a in x.attribute},
        )
        for x in graph.node
    ]
    return nodes, {x.name: onnx.numpy_helper.to_array(x) for x in graph.initializer}


class WithModel(Workload):
    files, packages = (MODEL,), ("onnx",)

    def lack(self):
        files = [f"MASAGO_DATA does not name a folder with {x}" for x in self.files if not data(x).is_file()]
        return "; ".join(files + [f"{x} is not installed" for x in self.packages if not find_spec(x)])


class Faces(WithModel):
    """The size is the batch's. The result is the scores and the boxes."""

    name = method = "faces"
    packages = "onnx", "onnxruntime"

    def label(self, batch):
        return "slim-320"

    def inputs(self, batch):
        return (random((batch, 3, 240, 320), 0),)

    def check(self, result, batch, contracts):
        """A peer may convolve in TF32, as cuDNN does by default."""
        error = _TF32_ERROR if contracts else _FLOAT32_ERROR
        for found, expected in zip(
            result, session(1).run(None, {"input": self.inputs(batch)[0]}), strict=True
        ):
            np.testing.assert_allclose(found, expected, rtol=0, atol=error, strict=True)
