"""The model as a PyTorch layer."""

import pytest
import torch
from conftest import one_node
from test_operators import built, node

import backdrive
from backdrive.torch import module


def test_a_layer_that_is_called_twice_gives_each_call_its_gradient(product):
    layer = module(product, device="cpu")
    x = torch.tensor([[2.0, 3.0]], requires_grad=True)
    layer(layer(x, x), x).sum().backward()
    assert x.grad.tolist() == [[12, 27]]


@pytest.mark.filterwarnings("ignore::backdrive.Notice")
def test_each_backward_pass_has_the_draws_of_its_own_call():
    noisy = built([node("RandomNormalLike", ["x"], ["r"]), node("Mul", ["x", "r"], ["y"])], {"x": ["n", 2]})
    layer = module(backdrive.load(noisy), device="cpu")
    # There are more shapes than plans that are kept.
    inputs = [torch.ones(rows, 2, requires_grad=True) for rows in (1, 1, 2, 3, 4, 5, 6)]
    results = [layer(x) for x in inputs]
    sum(result.sum() for result in results).backward()
    for x, result in zip(inputs, results, strict=True):
        assert torch.equal(x.grad, result)
    assert len({result[0, 0].item() for result in [*results, layer(inputs[0])]}) == 8


def test_a_second_derivative_raises():
    layer = module(backdrive.load(one_node("Tanh", ["x"])), device="cpu")
    x = torch.zeros(1, 2, requires_grad=True)
    (slope,) = torch.autograd.grad(layer(x).sum(), x, create_graph=True)
    assert slope.tolist() == [[1, 1]]
    with pytest.raises(NotImplementedError, match="second derivatives"):
        torch.autograd.functional.hessian(lambda x: layer(x).sum() + (x**2).sum(), x)
    with pytest.raises(NotImplementedError, match="second derivatives"):
        torch.autograd.functional.jvp(layer, x, torch.ones(1, 2))
