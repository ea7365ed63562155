"""The `onnx` package's own tests of each supported operator: all on the CPU, and a sample elsewhere."""

import re
import warnings
from collections import defaultdict
from functools import cache

import numpy as np
import onnx
import pytest
from onnx.backend.test.loader import load_model_tests

from masago.onnx import ModelError, backend
from masago.onnx.operators import OPERATORS

# What masago must refuse, by a case's name.
REFUSED = re.compile(
    "BFLOAT16|bfloat16|FLOAT[468]|INT[24]|string|STRING|identity_(sequence|opt)|training|with_argmax|tf_crop"
    "|scatternd_(multiply|max|min|mean)"
)
# Here ONNX's reference counts what a window overhangs beyond the padding. ONNX Runtime does not.
DISPUTED = "test_averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True"
SAMPLE = """AveragePool Conv ConvTranspose Erf Gather Gemm LayerNormalization MaxPool Pad ReduceMean Resize
ScatterND Softmax TopK""".split()


@cache
def cases():
    found = defaultdict(list)
    with warnings.catch_warnings(action="ignore"):
        for case in load_model_tests(kind="node"):
            model = case.model or onnx.load(f"{case.model_dir}/model.onnx")
            if len(model.graph.node) == 1 and "expanded" not in case.name and case.name != DISPUTED:
                found[model.graph.node[0].op_type].append((case, model))
    return found


def array(value):
    return onnx.numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else value


def check(case, model, device):
    for opset in model.opset_import:
        opset.version = max(opset.version, 9)  # a case has the opset in which its operator last changed
    prepared = backend.prepare(model, device)
    assert case.data_sets
    for inputs, outputs in case.data_sets:
        for found, wanted in zip(prepared.run([*map(array, inputs)]), outputs, strict=True):
            np.testing.assert_allclose(
                found, array(wanted), case.rtol, case.atol, err_msg=case.name, strict=True
            )


@pytest.mark.parametrize("operator", sorted(OPERATORS))
def test_on_the_cpu(operator):
    assert cases()[operator]
    for case, model in cases()[operator]:
        if REFUSED.search(case.name):
            with pytest.raises(ModelError):
                check(case, model, "CPU")
        else:
            check(case, model, "CPU")


def test_a_sample(device):
    for operator in SAMPLE:
        check(*next(x for x in cases()[operator] if not REFUSED.search(x[0].name)), device)
