"""Decoupled convolution against a patch-by-patch computation of the paper's formulas."""

import itertools
import math
from typing import get_args

import numpy as np
import pytest
import torch
from torch import nn

from netwright import DecoupledConv2d, decouple, orthonormality
from netwright.core.operator import Angular, Magnitude
from netwright.deploy.export import export_module
from netwright.runtime.session import open_session

MAGNITUDES, ANGULARS = get_args(Magnitude), get_args(Angular)
OPERATORS = [{"magnitude": m, "angular": a} for m, a in itertools.product(MAGNITUDES, ANGULARS)] + [
    {"magnitude": "sphere", "weighting": "linear"},
    {"magnitude": "linear", "weighting": "linear"},
    {"weighting": "joint"},
    {"weighting": "separate"},
    {"angular": "sigmoid", "learn_curvature": True},
]
SHAPES = [{}, {"stride": 2, "padding": 1}, {"dilation": 2, "padding": 2, "groups": 2}, {"groups": 4, "padding": "same"}]


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


def exact(**options):
    return DecoupledConv2d(4, 8, 3, eps=1e-30, dtype=torch.float64, **options)


def images(count=2):
    return torch.randn(count, 4, 7, 6, dtype=torch.float64)


def g(name, theta, k=0.3):
    if name == "sigmoid":
        u, edge = (theta - math.pi / 2) / k, math.exp(-math.pi / 2 / k)
        return (1 + edge) / (1 - edge) * (1 - u.exp()) / (1 + u.exp())
    c = theta.cos()
    return {"linear": 1 - 2 * theta / math.pi, "cosine": c, "square-cosine": c.sign() * c**2}[name]


def by_patches(layer, x):
    operator, padding = layer.operator, 1 if layer.padding == "same" else layer.padding
    patches = nn.functional.unfold(x, 3, layer.dilation, padding, layer.stride).unflatten(1, (layer.groups, -1))
    mean, channels = patches.norm(dim=2).mean(), []
    for i, kernel in enumerate(layer.weight.flatten(1)):
        own = patches[:, i // (layer.out_channels // layer.groups)]
        n, w, rho = own.norm(dim=1), kernel.norm(), mean * (1 if layer.radius is None else layer.radius[i] ** 2)
        h = {
            "sphere": 1,
            "ball": torch.minimum(n, rho) / rho,
            "tanh": (n / rho).tanh(),
            "linear": n,
            "seg": torch.where(n <= rho, n, 0.5 * n + 0.5 * rho),
            "log": (1 + n).log(),
            "mix": n + (1 + n).log(),
        }[operator.magnitude]
        h = {"none": h, "linear": w * h, "joint": (w * n / rho).tanh(), "separate": (w / rho).tanh() * h}[
            operator.weighting
        ]
        channels.append(
            h * g(operator.angular, (kernel @ own / (w * n)).acos(), 0.75 if operator.learn_curvature else 0.3)
        )
    return torch.stack(channels, 1)


@pytest.mark.parametrize("operator", OPERATORS, ids=str)
def test_values_and_gradients_equal_those_by_patches(operator):
    for shape in SHAPES:
        layer, x = exact(**operator, **shape), images().requires_grad_()
        if layer.radius is not None:
            nn.init.uniform_(layer.radius, 0.7, 1.3)
        ours, theirs = layer(x).flatten(2), by_patches(layer, x)
        torch.testing.assert_close(ours, theirs)
        wanted = [x, layer.weight, *[layer.radius] * (layer.radius is not None)]
        torch.testing.assert_close(*(torch.autograd.grad(each.sin().sum(), wanted) for each in (ours, theirs)))


def test_weighted_linear_cosine_is_ordinary_convolution():
    plain, x = nn.Sequential(nn.Conv2d(4, 8, 3, 2, 1, padding_mode="reflect"), nn.Conv2d(8, 2, 1)).double(), images()
    before = plain(x)
    decouple(plain, magnitude="linear", weighting="linear", eps=1e-30)
    assert [type(each) for each in plain] == [DecoupledConv2d, nn.Conv2d]
    torch.testing.assert_close(plain(x), before)
    torch.testing.assert_close(*(torch.autograd.grad(each.sin().sum(), plain[0].weight) for each in (plain(x), before)))


def test_the_kernels_norm_and_its_two_remedies():
    x, layers = images(), {remedy: exact(remedy=remedy) for remedy in ("none", "projection", "weighted-gradients")}
    weight = layers["none"].weight.detach().clone()

    def run(layer, weight):
        layer.weight.data = weight.clone()
        result = layer(x)
        return result, torch.autograd.grad(result.sin().sum(), layer.weight)[0]

    result, gradient = run(layers["none"], weight)
    assert (weight * gradient).sum((1, 2, 3)).abs().max() < 1e-12
    torch.testing.assert_close(run(layers["none"], 2 * weight), (result, gradient / 2))
    lengths = weight.flatten(1).norm(dim=1)[:, None, None, None]
    for remedy in ("projection", "weighted-gradients"):
        torch.testing.assert_close(run(layers[remedy], weight), (result, gradient * lengths))
    torch.testing.assert_close(layers["projection"].weight.data, weight / lengths)


@pytest.mark.parametrize("angular", ANGULARS)
def test_bounds_scaling_and_empty_patches(angular):
    x = images()
    sphere = exact(magnitude="sphere", angular=angular)
    torch.testing.assert_close(sphere(7 * x), sphere(x))
    assert all(exact(magnitude=m, angular=angular)(100 * x).abs().max() <= 1 for m in ("sphere", "ball", "tanh"))
    for magnitude in MAGNITUDES:
        layer, empty = (
            DecoupledConv2d(4, 8, 3, magnitude=magnitude, angular=angular),
            torch.zeros(1, 4, 5, 5).requires_grad_(),
        )
        layer(empty).sum().backward()
        assert not layer(empty).any()
        assert all(each.grad.isfinite().all() for each in (empty, *layer.parameters()))


@pytest.mark.parametrize(("angular", "third"), list(zip(ANGULARS, [1 / 3, 0.5, 0.710245, 0.25], strict=True)))
def test_angular_activations(angular, third):
    layer = DecoupledConv2d(2, 1, 1, magnitude="sphere", angular=angular, eps=1e-30, dtype=torch.float64)
    layer.weight.data = torch.tensor([1.0, 0.0]).double().view(1, 2, 1, 1)
    theta = torch.linspace(0, math.pi, 7, dtype=torch.float64)
    values = layer(torch.stack([theta.cos(), theta.sin()])[None, :, None]).flatten().detach()
    assert values[[0, 2, 3, 6]].tolist() == pytest.approx([1, third, 0, -1], abs=1e-3)
    assert (values.diff() < 0).all()


def test_in_evaluation_an_image_does_not_depend_on_its_batch():
    layer, x = exact(), images(4)
    trained = layer(x)
    torch.testing.assert_close(layer.eval()(x), trained)  # the average starts from the first batch
    torch.testing.assert_close(layer(x[:1]), trained[:1])
    torch.testing.assert_close(layer(x[0]), trained[0])


def test_orthonormality():
    layer = exact()
    nn.init.orthogonal_(layer.weight, gain=3)
    assert orthonormality(layer).item() == pytest.approx(0, abs=1e-12)
    nn.init.ones_(layer.weight)
    assert orthonormality(nn.Sequential(layer, nn.Conv2d(8, 8, 3))).item() == pytest.approx(8 * 7 / 2)


@pytest.mark.parametrize(
    "options",
    [
        {"magnitude": "cube"},
        {"weighting": "joint", "magnitude": "ball"},
        {"weighting": "linear", "remedy": "projection"},
    ],
)
def test_undefined_operators_are_refused(options):
    with pytest.raises(ValueError, match=r"magnitude|remedy"):
        exact(**options)


def test_every_operator_exports_and_survives_half_precision():
    x = 300 * torch.randn(2, 4, 7, 6)
    for i, operator in enumerate(OPERATORS):
        layer = DecoupledConv2d(4, 8, 3, **operator, **SHAPES[i % 3])
        with torch.autocast("cpu"):
            assert layer(x).isfinite().all()
        found = open_session(export_module(layer.eval(), x[:1]), 1).run(None, {"images": x.numpy()})[0]
        np.testing.assert_allclose(found, layer(x).detach(), rtol=1e-3, atol=1e-3)
