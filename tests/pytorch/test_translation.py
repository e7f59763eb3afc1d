"""Translated modules, as the engine compiles them, against PyTorch's own outputs and gradients."""

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional

from argmax.engine.device_selection import choose_device
from argmax.engine.frontend.links import run_link
from argmax.envs.encoding.made_up import made_up_observations
from argmax.envs.encoding.observations import ObservationEncoding
from argmax.networks.graphs.limits import checked_output_shape
from argmax.networks.pytorch.translation import translate
from tests.engine.harness import differentiated
from tests.pytorch.modules import CASES, Case, floats
from tests.pytorch.random_modules import random_case
from tests.toys import warnings_in

TOLERANCE = 1e-4


def assert_near(ours, theirs, name):
    """To within the tolerance, which is relative for numbers above 1."""
    theirs = theirs.detach().numpy()
    np.testing.assert_allclose(ours, theirs, rtol=0, atol=TOLERANCE * max(abs(theirs).max(), 1), err_msg=name)


def check(case, seed=0):
    """Compare the outputs in both modes, and after two compiled steps the gradients and the running statistics."""
    module = case.module(seed)
    for layer in module.modules():  # the two libraries draw other masks
        if isinstance(layer, nn.Dropout | nn.Dropout2d | nn.MultiheadAttention):
            layer.p = layer.dropout = 0.0
    encoding = ObservationEncoding(case.space)
    link = translate(module, encoding)
    observations = case.observations(6, seed)
    x = encoding.encode(observations).astype(np.float32) * np.float32(encoding.scale)
    found = differentiated(link, [x], "compiled", choose_device("cpu", 1, False), link)

    module(case.argument(observations))
    output = module(case.argument(observations))
    (output * torch.from_numpy(np.random.default_rng(0).standard_normal(output.shape, np.float32))).sum().backward()
    assert checked_output_shape(link, made_up_observations(encoding, 2)) == output.shape[1:]
    assert_near(found["output 0"], output, "training")
    paths = link.paths_by_name()
    for name, parameter in module.named_parameters():
        gradient = torch.zeros_like(parameter) if parameter.grad is None else parameter.grad
        assert_near(found[f"gradient v/{paths[name]}"], gradient, name)
    for name, buffer in module.named_buffers():
        if "running" in name:
            assert_near(link.state_dict()[name], buffer, name)
    assert_near(run_link(link, x[:3]).array, module.eval()(case.argument(observations[:3])), "evaluation")


@pytest.mark.parametrize("name", CASES)
def test_a_module_compiles_whole_and_gives_pytorchs_outputs_and_gradients(name, caplog):
    check(CASES[name])
    assert not warnings_in(caplog)


@pytest.mark.parametrize("seed", range(6))
def test_so_does_a_random_module(seed, caplog):
    check(random_case(seed), seed)
    assert not warnings_in(caplog)


def written_in_place(h):
    y = torch.zeros(len(h), 4, 4)
    row = y[:, 1]
    y[:, :, 1:3] = h[:, :, :2]
    y[:, 1] += h[:, 0]
    y.view(-1, 16).mul_(2)
    y[y > 0.5] = -1.0
    return y + row[:, None]


def without_gradient(h):
    with torch.no_grad():
        scale = h.abs().mean()
    return h * scale


def with_ties(h):
    steps = h.round() + (h - h.detach())
    others = steps.flip(1)
    return steps.max(2).values + steps.amin(2) + torch.maximum(steps, others).sum(2) + steps.clamp(0, 1).sum(2)


EXPRESSIONS = {
    "arithmetic": [
        lambda h: (1 - h) * torch.add(h, h.exp(), alpha=0.5) / (2 + h.sin()) + 2**h + h.square() ** 1.5,
        lambda h: (
            (h * 3).long() + (h.detach() * 3) // 2 + (h * 3) % 2 + h.bool() + h.sign() + torch.lerp(h, h.cos(), 0.3)
        ),
        lambda h: (h * h + 1).rsqrt() + (h * h + 1).log() + h.erf() + functional.hardtanh(h) + torch.min(h, -h),
        lambda h: torch.where((h > 0) & ~(h >= 0.5) | (h != h.detach()), h, 0.25) + (h <= 0).float(),
        lambda h: torch.nan_to_num(h.masked_fill(h < 0, -torch.inf), neginf=-2.0) + functional.glu(h).repeat(1, 1, 2),
        written_in_place,
        without_gradient,
        with_ties,
    ],
    "reductions and indices": [
        lambda h: h.var(1) + h.std(2, correction=0) + h.norm(dim=1) + h.norm(p=1, dim=2) + h.logsumexp(1) + h.std(),
        lambda h: h.softmax(1) + h.log_softmax(-1) + h.cumsum(1) + h.tril() + h.triu(1) + h.max() + h.mT,
        lambda h: h.gather(2, h.argmax(2, keepdim=True))[..., 0] + h[torch.arange(len(h)), h[:, 0].argmin(1)],
        lambda h: functional.one_hot(h.min(1).indices, 4) * h[:, [3, 0, 0, 1]] + (h > 0).any(1, keepdim=True),
        lambda h: torch.stack(h.unbind(1)[::-1], 2) + torch.cat(h.split([1, 3], 2)[::-1], 2) + (h < 1).all(),
        lambda h: h[:, ::2].repeat_interleave(2, 1) @ h + h @ torch.linspace(0, 1, 4)[:, None] + h.movedim(1, 2),
        lambda h: h.index_select(1, torch.tensor([1, 1])) + h.narrow(1, -3, 2) + h.new_full((4,), 0.5),
        lambda h: functional.scaled_dot_product_attention(h, h, h, attn_mask=h > 0.3),  # some rows see nothing
    ],
}


class Expressions(nn.Module):
    def __init__(self, functions):
        super().__init__()
        self.layer = nn.Linear(5, 16)
        self.functions = functions

    def forward(self, x):
        h = self.layer(x).view(-1, 4, 4)
        return torch.cat([function(h).flatten(1) for function in self.functions], dim=1)


@pytest.mark.parametrize("kind", EXPRESSIONS)
def test_so_do_the_operators_that_no_layer_uses(kind, caplog):
    check(Case(lambda: Expressions(EXPRESSIONS[kind]), floats(5)))
    assert not warnings_in(caplog)
