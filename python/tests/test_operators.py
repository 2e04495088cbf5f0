"""Seeded sweeps of operators against ONNX Runtime and numpy."""

import itertools

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from onnx import TensorProto, helper, numpy_helper
from onnxruntime import quantization

import backdrive

pytestmark = pytest.mark.filterwarnings("ignore::backdrive.Notice")
node = helper.make_node


def built(nodes, inputs, weights=None, kind=TensorProto.FLOAT):
    """A model whose inputs have these shapes, and whose output is `y`."""
    graph = helper.make_graph(
        nodes,
        "sweep",
        [helper.make_tensor_value_info(name, kind, shape) for name, shape in inputs.items()],
        [helper.make_tensor_value_info("y", kind, None)],
        [numpy_helper.from_array(np.asarray(array), name) for name, array in (weights or {}).items()],
    )
    opsets = [helper.make_opsetid("", 17), helper.make_opsetid("com.microsoft", 1)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=8).SerializeToString()


def session(model):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level = 4
    return onnxruntime.InferenceSession(model, options)


@pytest.mark.parametrize("side", [1, 2, 3, 4, 7])
def test_determinants_have_their_cofactors_as_gradient(side):
    x = np.random.default_rng(side).integers(-3, 4, (12, side, side)).astype(np.float64)
    # Singular ones: a column of zeros, two equal rows, and nothing at all.
    x[0, :, 0], x[1, -1], x[2] = 0, x[1, 0], 0
    model = backdrive.load(built([node("Det", ["x"], ["y"])], {"x": ["n", side, side]}, kind=TensorProto.DOUBLE))
    cofactors = np.empty_like(x)
    for row, column in itertools.product(range(side), repeat=2):
        cofactors[:, row, column] = (-1) ** (row + column) * np.linalg.det(np.delete(np.delete(x, row, 1), column, 2))
    np.testing.assert_allclose(model.eval(x)["y"], np.linalg.det(x), atol=1e-8)
    np.testing.assert_allclose(model.grad("sum(y)", x)["x"], cofactors, atol=1e-8)


@pytest.mark.parametrize("metric", ["sqeuclidean", "euclidean"])
def test_distances_match(metric):
    x, known = np.random.default_rng(0).normal(size=(2, 4, 3)).astype("f")
    distances = node("CDist", ["x", "known"], ["y"], domain="com.microsoft", metric=metric)
    model = built([distances], {"x": ["n", 3]}, {"known": known[:2]})
    np.testing.assert_allclose(backdrive.load(model).eval(x)["y"], session(model).run(None, {"x": x})[0], rtol=1e-4)


WINDOW = [
    node("Cast", ["at"], ["start"], to=TensorProto.INT64),
    node("Add", ["start", "span"], ["end"]),
    node("Slice", ["x", "start", "end", "zero", "step"], ["part"]),
]
READERS = {
    "sum": [node("Exp", ["part"], ["e"]), node("ReduceSum", ["e", "zero"], ["y"])],
    "product": [node("Transpose", ["part"], ["t"]), node("ReduceProd", ["t"], ["y"], axes=[1])],
    "flattened": [node("Reshape", ["part", "open"], ["flat"]), node("ReduceL1", ["flat"], ["y"])],
    "shape": [node("Shape", ["part"], ["shape"]), node("Cast", ["shape"], ["y"], to=TensorProto.FLOAT)],
    "counted": [
        node("Size", ["part"], ["size"]),
        node("Cast", ["size"], ["count"], to=TensorProto.FLOAT),
        node("Mul", ["x", "count"], ["y"]),
    ],
    "filled": [node("Shape", ["part"], ["shape"]), node("Expand", ["half", "shape"], ["halves"]),
               node("Add", ["halves", "part"], ["more"]), node("ReduceSum", ["more"], ["y"])],
    "written": [node("Slice", ["places", "start", "end", "zero", "step"], ["chosen"]), node("Neg", ["part"], ["new"]),
                node("Unsqueeze", ["chosen", "open"], ["rows"]), node("ScatterND", ["x", "rows", "new"], ["y"])],
    "mean": [node("ReduceMean", ["part"], ["y"], axes=[0])],
    "largest": [node("ReduceMax", ["part"], ["y"], axes=[0])],
    "softmax": [node("Softmax", ["part"], ["p"], axis=0), node("ReduceSumSquare", ["p"], ["y"])],
    "itself": [node("Relu", ["part"], ["y"])],
}  # fmt: skip


@pytest.mark.parametrize("reader", READERS)
def test_a_slice_that_leaves_its_axis_matches_or_is_refused(reader):
    x = np.random.default_rng(0).normal(size=(5, 2)).astype("f")
    for span, step in [(1, 1), (3, 1), (4, 2)]:
        weights = {
            "span": [span],
            "step": [step],
            "zero": [0],
            "open": [-1],
            "places": range(5),
            "half": np.float32(0.5),
        }
        model = built(WINDOW + READERS[reader], {"x": [5, 2], "at": [1]}, weights)
        theirs = session(model)
        ours = backdrive.load(model).compile_eval({"x": x, "at": [0]}, device="cpu")
        for start in range(-9, 8):
            inputs = {"x": x, "at": np.float32([start])}
            length = len(range(5)[start : start + span])
            try:
                found = ours(inputs)["y"]
            except ValueError:
                may_refuse = {
                    "mean": length == 0,
                    "largest": length == 0,
                    "softmax": length < span,
                    "itself": length < span,
                }
                assert may_refuse.get(reader), f"a span of {span} from {start} is refused"
            else:
                np.testing.assert_allclose(found, theirs.run(None, inputs)[0], rtol=1e-5, atol=1e-6, strict=True)


@pytest.mark.filterwarnings("ignore")
def test_a_patch_that_pytorch_writes_past_the_edge_matches(tmp_path):
    class Patched(torch.nn.Module):
        def forward(self, x, at):
            row, column = at[0].long(), at[1].long()
            mask = torch.ones(2, 4, 5)
            mask[:, row : row + 2, column : column + 3] = 0
            return x * mask

    x = torch.rand(2, 4, 5)
    torch.onnx.export(Patched(), (x, torch.ones(2)), tmp_path / "m.onnx", input_names=["x", "at"], dynamo=False)
    theirs = session(str(tmp_path / "m.onnx"))
    ours = backdrive.load(tmp_path / "m.onnx").compile_eval({"x": x, "at": [1, 1]}, device="cpu")
    for at in itertools.product(range(6), range(7)):
        (found,) = ours({"at": at}).values()
        try:
            (wanted,) = theirs.run(None, {"x": x.numpy(), "at": np.float32(at)})
        except onnxruntime.capi.onnxruntime_pybind11_state.Fail:
            wanted = Patched()(x, torch.tensor(at)).numpy()
        np.testing.assert_array_equal(found, wanted)


class Samples(quantization.CalibrationDataReader):
    def __init__(self, x):
        self.left = iter([{"x": x}])

    def get_next(self):
        return next(self.left, None)


QUANTIZED = {
    "QLinearAdd": [node("Add", ["x", "row"], ["y"])],
    "QLinearMul": [node("Mul", ["x", "row"], ["y"])],
    "QLinearSigmoid": [node("Sigmoid", ["sum"], ["y"])],
    "QLinearLeakyRelu": [node("LeakyRelu", ["sum"], ["y"], alpha=0.2)],
    "QLinearSoftmax": [node("Softmax", ["sum"], ["y"], axis=1)],
    "QLinearConcat": [node("Concat", ["sum", "x"], ["y"], axis=2)],
    "QLinearAveragePool": [node("AveragePool", ["sum"], ["y"], kernel_shape=[2, 3], pads=[1, 0, 0, 1], strides=[2, 1])],
    "QLinearGlobalAveragePool": [node("GlobalAveragePool", ["sum"], ["y"])],
    "QLinearWhere": [node("Where", ["flags", "sum", "x"], ["y"])],
    "QGemm": [node("Flatten", ["sum"], ["flat"], axis=3), node("Gemm", ["flat", "matrix", "bias"], ["y"], transB=1)],
}


@pytest.mark.parametrize("kind", [quantization.QuantType.QUInt8, quantization.QuantType.QInt8])
@pytest.mark.parametrize("operator", QUANTIZED)
def test_what_the_static_quantiser_writes_matches_to_one_level(operator, kind, tmp_path):
    random = np.random.default_rng(0)
    x = random.normal(size=(2, 3, 4, 4)).astype("f")
    weights = {"row": random.normal(size=4).astype("f"), "matrix": random.normal(size=(4, 4)).astype("f")}
    weights["bias"] = random.normal(size=4).astype("f")
    nodes = QUANTIZED[operator]
    if any("sum" in each.input for each in nodes):
        nodes = [node("Add", ["x", "row"], ["sum"]), *nodes]
    model = onnx.load_from_string(built(nodes, {"x": x.shape}, weights | {"flags": random.random(4) < 0.5}))
    path = tmp_path / "quantized.onnx"
    options = {"activation_type": kind, "weight_type": kind, "per_channel": operator == "QGemm", "reduce_range": True}
    options["extra_options"] = {"ForceQuantizeNoInputCheck": True}
    quantization.quantize_static(model, path, Samples(x), quant_format=quantization.QuantFormat.QOperator, **options)
    assert operator in [each.op_type for each in onnx.load(path).graph.node]
    (wanted,) = session(str(path)).run(None, {"x": x})
    level = (max(wanted.max(), 1 if operator == "QLinearSoftmax" else 0) - min(wanted.min(), 0)) / 250
    np.testing.assert_allclose(backdrive.load(path).eval(x)["y"], wanted, atol=level)


@pytest.mark.parametrize("operator", ["DynamicQuantizeMatMul", "MatMulIntegerToFloat"])
def test_what_the_dynamic_quantiser_is_fused_into_matches(operator):
    random = np.random.default_rng(0)
    x = random.normal(size=(2, 3, 4)).astype("f")
    weights = {"b": random.integers(0, 100, (4, 5), np.uint8), "zero": random.integers(0, 100, 5, np.uint8)}
    weights |= {"scale": random.random(5, "f"), "bias": random.random(5, "f")}
    nodes = [node(operator, ["x", "b", "scale", "zero", "bias"], ["y"], domain="com.microsoft")]
    if operator == "MatMulIntegerToFloat":
        operands = ["a", "b", "a_scale", "scale", "a_zero", "zero", "bias"]
        nodes = [node("DynamicQuantizeLinear", ["x"], ["a", "a_scale", "a_zero"])]
        nodes.append(node(operator, operands, ["y"], domain="com.microsoft"))
    model = built(nodes, {"x": x.shape}, weights)
    np.testing.assert_allclose(backdrive.load(model).eval(x)["y"], session(model).run(None, {"x": x})[0], atol=1e-3)
