"""Each layer against its definition in NumPy, and its gradient against central differences of that definition."""

import itertools
import math

import numpy as np
import optree
import pytest
from scipy import special

import undertow as ut
from undertow import nn

F64 = {"dtype": np.float64}


def normal(*shape):
    return np.random.default_rng([*shape, 1]).standard_normal(shape)


def made(kind, *arguments, **keywords):
    return kind(*arguments, **keywords, rng=nn.Generator(0), dtype=np.float64)


def compare(layer, definition, *inputs, call=lambda layer, *inputs: layer(*inputs)):
    """`definition` takes the parameters, in order, and then the inputs. Gradients are tested along random lines."""
    rng = np.random.default_rng(0)
    parameters, structure = optree.tree_flatten(layer if isinstance(layer, nn.Module) else (), namespace="undertow")
    arrays = [rng.standard_normal(parameter.shape) / 2 for parameter in parameters] + list(inputs)

    def function(*arrays):
        count = len(parameters)
        return call(structure.unflatten(arrays[:count]) if count else layer, *arrays[count:])

    expected = definition(*arrays)
    result, pullback = ut.vjp(function, *arrays)
    np.testing.assert_allclose(result, expected, rtol=1e-9, atol=1e-12, strict=True)
    cotangent = rng.standard_normal(np.shape(expected))
    for position, gradient in enumerate(pullback(cotangent)):
        step = 1e-6 * rng.standard_normal(gradient.shape)
        above, below = ([*arrays[:position], arrays[position] + s, *arrays[position + 1 :]] for s in (step, -step))
        difference = np.sum(cotangent * (definition(*above) - definition(*below))) / 2
        np.testing.assert_allclose(np.sum(gradient * step), difference, rtol=1e-5, atol=1e-13)


@pytest.fixture(autouse=True)
def interpreted():
    with ut.config(compile="off"):
        yield


@pytest.mark.parametrize("shape", [(3,), (2, 3), (2, 4, 3), (0, 2, 3)])
def test_linear(shape):
    compare(made(nn.Linear, 3, 5), lambda w, b, x: np.einsum("oi,...i->...o", w, x) + b, normal(*shape))


@pytest.mark.parametrize("indices", [2, [[0, 3], [3, 3]], ut.asarray(np.uint8([1, 1]))])
def test_embedding(indices):
    compare(made(nn.Embedding, 4, 3), lambda w: w[np.array(indices)], call=lambda layer: layer(indices))


def test_an_embedded_row_is_no_view_of_the_table():
    layer = made(nn.Embedding, 4, 3)
    layer(1)[...] = 0
    assert np.all(layer.weight != 0)


def correlated(weight, bias, x, stride, margins, dilation, groups):
    x = np.pad(x, [(0, 0), (0, 0), *margins])
    spans = [(size - 1) * gap + 1 for size, gap in zip(weight.shape[2:], dilation)]
    counts = [(length - span) // step + 1 for length, span, step in zip(x.shape[2:], spans, stride)]
    y, width = np.zeros((len(x), len(weight), *counts)), weight.shape[1]
    for out, *at in np.ndindex(y.shape[1:]):
        first = out // (len(weight) // groups) * width
        window = [slice(i * step, i * step + span, gap) for i, step, span, gap in zip(at, stride, spans, dilation)]
        y[:, out, *at] = np.tensordot(x[:, first : first + width, *window], weight[out], weight.ndim - 1) + bias[out]
    return y


@pytest.mark.parametrize(
    ("lengths", "size", "stride", "padding", "dilation", "groups"),
    [
        ((5, 6), (3, 3), (1, 1), (1, 1), (1, 1), 1),
        ((9, 8), (3, 2), (2, 3), (2, 0), (2, 1), 2),
        ((5, 4), (1, 1), (2, 2), (0, 0), (1, 1), 1),
        ((6, 7), (5, 4), (2, 1), (2, 5), (1, 1), 2),
        ((17, 16), (3, 3), (1, 1), (1, 1), (1, 1), 2),
        ((7,), (4,), (1,), "same", (1,), 1),
        ((3, 4, 3), (2, 2, 3), (1, 2, 1), "valid", (1, 1, 1), 1),
    ],
)
def test_convolution(lengths, size, stride, padding, dilation, groups):
    kind = (nn.Conv1d, nn.Conv2d, nn.Conv3d)[len(size) - 1]
    margins = {"same": [(1, 2)], "valid": [(0, 0)] * 3}.get(padding) or list(zip(padding, padding))
    compare(
        made(kind, 4, 2, size, stride, padding, dilation, groups),
        lambda *arrays: correlated(*arrays, stride, margins, dilation, groups),
        normal(2, 4, *lengths),
    )


def test_convolution_and_pooling_under_other_transforms():
    model = nn.Sequential(made(nn.Conv2d, 2, 2, 3, padding=1), np.tanh, nn.MaxPool2d(2))
    images = normal(3, 2, 4, 4)
    np.testing.assert_allclose(ut.vmap(model)(images), model(images))
    ut.check_grads(lambda model, x: np.sum(model(x) ** 2), (model, images), order=2)
    slope = ut.grad(lambda model, x: np.sum(model(x)))
    each = ut.vmap(slope, in_axes=(None, 0))(model, images)
    np.testing.assert_allclose(each[0].weight[1], slope(model, images[1])[0].weight)


@pytest.mark.parametrize(
    ("kind", "combine", "fill"),
    [
        (nn.MaxPool1d, np.max, -np.inf),
        (nn.MaxPool2d, np.max, -np.inf),
        (nn.AvgPool1d, np.mean, 0),
        (nn.AvgPool2d, np.mean, 0),
    ],
)
@pytest.mark.parametrize(("size", "stride", "padding"), [(2, None, 0), (3, 2, 1)])
def test_pooling(kind, combine, fill, size, stride, padding):
    axes = tuple(range(-int(kind.__name__[-2]), 0))

    def definition(x):
        x = np.pad(x, [(0, 0)] * (3 - len(axes)) + [(padding, padding)] * len(axes), constant_values=fill)
        windows = np.lib.stride_tricks.sliding_window_view(x, [size] * len(axes), axes)
        return combine(windows, axes)[..., *[slice(None, None, stride or size)] * len(axes)]

    compare(kind(size, stride, padding), definition, normal(2, 6, 7) - 3)


def test_the_first_of_equal_maxima_gets_the_gradient_even_beside_padding():
    slope = ut.grad(lambda x: np.sum(nn.MaxPool1d(3, 2, 1)(x)))
    np.testing.assert_array_equal(slope(np.ones((1, 4))), [[1, 1, 0, 0]])
    np.testing.assert_array_equal(slope(np.array([[0, 1, np.nan, 2]])), [[0, 1, 1, 0]])


def standardised(x, axes):
    return (x - x.mean(axes, keepdims=True)) / np.sqrt(x.var(axes, keepdims=True) + 1e-5)


def test_layer_norm():
    compare(nn.LayerNorm((3, 4), **F64), lambda w, b, x: standardised(x, (1, 2)) * w + b, normal(2, 3, 4))
    compare(nn.LayerNorm(4, elementwise_affine=False), lambda x: standardised(x, -1), normal(2, 4) + 100)


@pytest.mark.parametrize("shape", [(5, 3), (4, 3, 2, 5)])
def test_batch_norm(shape):
    layer, x = nn.BatchNorm(3, momentum=0.25, **F64), 2 * normal(*shape) + 1
    axes, column = (0, *range(2, x.ndim)), (3, *[1] * (x.ndim - 2))
    compare(layer, lambda w, b, x: standardised(x, axes) * w.reshape(column) + b.reshape(column), x)
    mean, variance = 0.25 * x.mean(axes).reshape(column), 0.75 + 0.25 * x.var(axes, ddof=1).reshape(column)
    compare(
        layer.eval(), lambda w, b, x: (x - mean) / np.sqrt(variance + 1e-5) * w.reshape(column) + b.reshape(column), x
    )
    assert layer.num_batches_tracked.value == 1


def attended(query, key, value, added=0):
    return special.softmax(query @ key.mT / math.sqrt(key.shape[-1]) + added, -1) @ value


def test_attention_with_masks():
    operands, allowed = (normal(2, 3, 4), normal(2, 5, 4), normal(2, 5, 6)), np.arange(5) != 1
    attend = nn.scaled_dot_product_attention
    compare(attend, attended, *operands, normal(3, 5))
    added = np.where(np.tri(3, 5, dtype=bool) & allowed, 0, -np.inf)
    compare(lambda *x: attend(*x, allowed, is_causal=True), lambda *x: attended(*x, added), *operands)
    sees = np.array([[True], [False], [True]])
    compare(lambda *x: attend(*x, sees), lambda *x: attended(*x) * sees, *operands)


def test_attention_drops_normalised_weights():
    def definition(query, key, value):
        kept = np.asarray(nn.Generator(3).bernoulli(0.75, (3, 5)))
        return (attended(query, key, np.eye(5)) * kept / 0.75) @ value

    operands = normal(3, 4), normal(5, 4), normal(5, 2)
    compare(lambda *x: nn.scaled_dot_product_attention(*x, dropout_p=0.25, rng=nn.Generator(3)), definition, *operands)


@pytest.mark.parametrize("batch_first", [False, True])
def test_multihead_attention(batch_first):
    def definition(weight, bias, out_weight, out_bias, *inputs):
        x, memory = (x if batch_first else x.swapaxes(0, 1) for x in inputs)
        projected = [x @ w.T + b for x, w, b in zip([x, memory, memory], np.split(weight, 3), np.split(bias, 3))]
        y = np.concatenate([attended(*head) for head in zip(*(np.split(x, 2, -1) for x in projected))], -1)
        return (y if batch_first else y.swapaxes(0, 1)) @ out_weight.T + out_bias

    layer = made(nn.MultiheadAttention, 6, 2, batch_first=batch_first)
    assert list(layer.state_dict()) == ["in_proj_weight", "in_proj_bias", "out_proj.weight", "out_proj.bias"]
    compare(layer, definition, normal(2, 3, 6), normal(2, 5, 6) if batch_first else normal(5, 3, 6))


def lstm_step(new, old, hidden, cell):
    enter, forget, candidate, leave = np.split(new + old, 4, -1)
    cell = special.expit(forget) * cell + special.expit(enter) * np.tanh(candidate)
    return special.expit(leave) * np.tanh(cell), cell


def gru_step(new, old, hidden):
    reset, update, _ = np.split(special.expit(new + old), 3, -1)
    return ((1 - update) * np.tanh(new[:, -4:] + reset * old[:, -4:]) + update * hidden,)


@pytest.mark.parametrize(("kind", "step", "parts"), [(nn.LSTM, lstm_step, 2), (nn.GRU, gru_step, 1)])
def test_two_recurrent_layers_in_both_directions(kind, step, parts):
    def definition(*arrays):
        x, first = arrays[16].swapaxes(0, 1), arrays[17]
        finals = np.zeros_like(first)
        for layer in range(2):
            outputs = np.zeros((3, 2, 2, 4))
            for direction, times in enumerate([(0, 1, 2), (2, 1, 0)]):
                number = 2 * layer + direction
                (w_in, w_hidden, b_in, b_hidden), state = arrays[4 * number : 4 * number + 4], first[:, number]
                for time in times:
                    state = finals[:, number] = step(x[time] @ w_in.T + b_in, state[0] @ w_hidden.T + b_hidden, *state)
                    outputs[time, :, direction] = state[0]
            x = outputs.reshape(3, 2, 8)
        return np.concatenate([x.swapaxes(0, 1), finals], None)

    def call(layer, x, first):
        outputs, final = layer(x, tuple(first) if parts == 2 else first[0])
        return np.concatenate([outputs, np.stack(final)], None)

    layer = made(kind, 5, 4, 2, batch_first=True, bidirectional=True)
    names = itertools.product(["l0", "l0_reverse", "l1", "l1_reverse"], ["weight", "bias"], ["ih", "hh"])
    assert list(layer.state_dict()) == [f"{what}_{source}_{where}" for where, what, source in names]
    compare(layer, definition, normal(2, 3, 5), normal(parts, 4, 2, 4), call=call)
    alone = layer(normal(3, 5))[0]
    np.testing.assert_allclose(np.ravel(alone), call(layer, normal(3, 5)[None], np.zeros((parts, 4, 1, 4)))[:24])


ACTIVATIONS = [
    (nn.relu, lambda x: np.maximum(x, 0)),
    (nn.leaky_relu, lambda x: np.maximum(x, x / 100)),
    (nn.elu, lambda x: np.maximum(x, 0) + np.exp(np.minimum(x, 0)) - 1),
    (nn.sigmoid, lambda x: (1 + np.tanh(x / 2)) / 2),
    (nn.silu, lambda x: x * (1 + np.tanh(x / 2)) / 2),
    (nn.softplus, lambda x: np.maximum(x, 0) + np.log1p(np.exp(-abs(x)))),
    (nn.gelu, lambda x: x * special.ndtr(x)),
    (lambda x: nn.gelu(x, "tanh"), lambda x: x / 2 * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3)))),
    (nn.softmax, lambda x: special.softmax(x, -1)),
    (nn.log_softmax, lambda x: special.log_softmax(x, -1)),
]


@pytest.mark.parametrize(("function", "definition"), ACTIVATIONS)
def test_activations(function, definition):
    compare(function, definition, 2 * normal(3, 4))
    extreme = np.float32([-1e4, -100, 100, 1e4])
    result, pullback = ut.vjp(function, extreme)
    np.testing.assert_allclose(result, definition(extreme), atol=1e-6, rtol=1e-6, strict=True)
    assert np.isfinite(pullback(np.ones(4, np.float32))).all()


@pytest.mark.parametrize(
    "function", [nn.relu, nn.leaky_relu, nn.elu, nn.silu, lambda x: nn.huber_loss(x, 0.0, reduction="none")]
)
def test_a_scalar_gives_a_scalar(function):
    assert type(ut.value_and_grad(function)(0.5)[0]) is np.float64


def test_relu_is_flat_at_zero_and_keeps_nan():
    assert ut.grad(nn.relu)(0.0) == 0 and np.isnan(nn.relu(np.array(np.nan)))


@pytest.mark.parametrize("convert", [np.array, ut.asarray])
@pytest.mark.parametrize("reduction", ["mean", "sum", "none"])
def test_cross_entropy(reduction, convert):
    labels = np.array([[0, 3, -100], [2, 2, 1]])

    def definition(logits):
        target = (0.9 * (labels[..., None] == np.arange(4)) + 0.1 / 4) * (labels[..., None] >= 0)
        losses = -np.sum(target * special.log_softmax(logits, -1), -1)
        return {"mean": losses.sum() / 5, "sum": losses.sum(), "none": losses}[reduction]

    keywords = {"label_smoothing": 0.1, "reduction": reduction}
    compare(lambda x: nn.cross_entropy(x, convert(labels), **keywords), definition, normal(2, 3, 4))


def test_cross_entropy_of_extreme_logits():
    loss, gradient = ut.value_and_grad(nn.cross_entropy)(np.float32([1000, -np.inf, 0]), 2)
    assert loss == 1000 and loss.dtype == np.float32 and gradient.tolist() == [1, 0, -1]


@pytest.mark.parametrize(
    ("loss", "definition"),
    [
        (nn.mse_loss, lambda x, y: (x - y) ** 2),
        (nn.l1_loss, lambda x, y: abs(x - y)),
        (nn.huber_loss, lambda x, y: special.huber(1, x - y)),
        (nn.binary_cross_entropy_with_logits, lambda x, y: -y * special.log_expit(x) - (1 - y) * special.log_expit(-x)),
    ],
)
def test_elementwise_losses(loss, definition):
    compare(loss, lambda x, y: definition(x, y).mean(), normal(3, 4), special.expit(normal(4, 3).T))
    with pytest.raises(ValueError, match=r"expected a target of shape \(3, 1\)"):
        loss(normal(3, 1), normal(3))


@pytest.mark.parametrize(
    ("mistake", "error", "message"),
    [
        (lambda: made(nn.Linear, 3, 2)(normal(3, 2)), ValueError, r"Linear: .* ends in \(3,\)"),
        (lambda: made(nn.Embedding, 3, 2)(-1), IndexError, "from 0 to 2"),
        (lambda: made(nn.Embedding, 3, 2)(ut.asarray([-1])), IndexError, "3"),
        (lambda: made(nn.Embedding, 3, 2)([0.0]), TypeError, "integer"),
        (lambda: made(nn.Conv2d, 3, 4, 3, groups=2), ValueError, "must divide"),
        (lambda: made(nn.Conv2d, 3, 4, (3, 3, 3)), ValueError, "kernel_size"),
        (lambda: made(nn.Conv2d, 3, 4, 3, stride=2, padding="same"), ValueError, "at stride 1"),
        (lambda: made(nn.Conv2d, 3, 4, 3)(normal(1, 8, 8, 3)), ValueError, "3 channels"),
        (lambda: made(nn.Conv2d, 3, 4, 3)(normal(1, 3, 2, 8)), ValueError, "does not fit"),
        (lambda: nn.MaxPool2d(2, padding=2), ValueError, "half the kernel"),
        (lambda: nn.BatchNorm(3)(normal(1, 3)), ValueError, "more than one value"),
        (lambda: nn.BatchNorm(3)(normal(3, 1)), ValueError, r"\(batch, 3, ...\)"),
        (lambda: nn.LayerNorm(3)(normal(3, 1)), ValueError, "ends in"),
        (lambda: nn.Dropout(1.5, rng=nn.Generator(0)), ValueError, "from 0 to 1"),
        (lambda: nn.scaled_dot_product_attention(*normal(3, 2, 2), dropout_p=0.1), TypeError, "generator"),
        (lambda: nn.scaled_dot_product_attention(*normal(3, 2, 2), np.ones(2, int)), TypeError, "booleans"),
        (lambda: made(nn.GRU, 3, 2)(normal(4, 5, 3), normal(5, 2)), ValueError, r"state of shape \(1, 5, 2\)"),
        (lambda: nn.cross_entropy(normal(2, 3), [0, -1]), IndexError, "labels from 0 to 2"),
        (lambda: nn.cross_entropy(normal(2, 3), normal(2, 3)), ValueError, "one label for each row"),
        (lambda: nn.mse_loss(normal(2), normal(2), reduction="avg"), ValueError, "reduction"),
    ],
)
def test_mistakes_are_named(mistake, error, message):
    with pytest.raises(error, match=message):
        mistake()
