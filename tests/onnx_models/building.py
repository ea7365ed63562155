"""Small models made with `onnx.helper`, and their comparison with ONNX Runtime."""

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper

import masago as mg


class Net:
    """`net.Relu(x)` adds a node. An input that is not a name becomes a constant."""

    def __init__(self, opset=13):
        self.opset, self.nodes, self.inputs, self.constants = opset, [], [], []
        self.rng = np.random.default_rng(0)

    def input(self, name, *shape, dtype="f4"):
        kind = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
        self.inputs.append(helper.make_tensor_value_info(name, kind, shape))
        return name

    def random(self, *shape, scale=1.0):
        return (self.rng.standard_normal(shape) * scale).astype("f4")

    def _name(self, value):
        if isinstance(value, str):
            return value
        array = np.asarray(value)
        array = array.astype("f4") if array.dtype == "f8" else array
        self.constants.append(numpy_helper.from_array(array, f"c{len(self.constants)}"))
        return self.constants[-1].name

    def __getattr__(self, operator):
        def add(*inputs, outputs=1, **attributes):
            names = [f"v{len(self.nodes)}_{k}" for k in range(outputs)]
            self.nodes.append(helper.make_node(operator, list(map(self._name, inputs)), names, **attributes))
            return names if outputs > 1 else names[0]

        return add

    def conv(self, x, inputs, outputs, size=1, stride=1, group=1, bias=True, **options):
        weight = self.random(outputs, inputs // group, size, size, scale=(group / inputs) ** 0.5 / size)
        options = {"pads": [size // 2] * 4} if not options else options
        biases = [self.random(outputs, scale=0.2)] * bias
        return self.Conv(x, weight, *biases, strides=[stride] * 2, group=group, **options)

    def norm(self, x, channels):
        gain, shift, mean, spread = self.random(4, channels, scale=0.3)
        return self.BatchNormalization(x, 1 + gain, shift, mean, 0.5 + spread**2)

    def model(self, *outputs):
        ports = [helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, []) for name in outputs]
        graph = helper.make_graph(self.nodes, "net", self.inputs, ports, self.constants)
        return helper.make_model(graph, opset_imports=[helper.make_opsetid("", self.opset)], ir_version=8)


def reference(model, *arrays):
    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 3, 1
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    return session.run(None, {port.name: x for port, x in zip(session.get_inputs(), arrays, strict=True)})


def assert_close(results, expected):
    assert isinstance(results, tuple)
    for result, wanted in zip(results, expected, strict=True):
        np.testing.assert_allclose(result.numpy(), wanted, rtol=0, atol=1e-4, strict=True)


def agree(model, *arrays):
    loaded = mg.onnx.load(model)
    assert_close(loaded(*arrays), reference(model, *arrays))
    return loaded
