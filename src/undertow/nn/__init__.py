"""Neural networks: modules that are plain trees of arrays, with PyTorch's names, layouts and defaults."""

from undertow.nn.activations import elu, gelu, leaky_relu, log_softmax, relu, sigmoid, silu, softmax, softplus
from undertow.nn.attention import MultiheadAttention, scaled_dot_product_attention
from undertow.nn.basic import Dropout, Embedding, Linear, Sequential
from undertow.nn.convolution import Conv1d, Conv2d, Conv3d
from undertow.nn.generator import Generator
from undertow.nn.losses import binary_cross_entropy_with_logits, cross_entropy, huber_loss, l1_loss, mse_loss
from undertow.nn.module import Buffer, Module
from undertow.nn.normalisation import BatchNorm, LayerNorm
from undertow.nn.pooling import AvgPool1d, AvgPool2d, MaxPool1d, MaxPool2d
from undertow.nn.recurrent import GRU, LSTM

__all__ = [
    "GRU",
    "LSTM",
    "AvgPool1d",
    "AvgPool2d",
    "BatchNorm",
    "Buffer",
    "Conv1d",
    "Conv2d",
    "Conv3d",
    "Dropout",
    "Embedding",
    "Generator",
    "LayerNorm",
    "Linear",
    "MaxPool1d",
    "MaxPool2d",
    "Module",
    "MultiheadAttention",
    "Sequential",
    "binary_cross_entropy_with_logits",
    "cross_entropy",
    "elu",
    "gelu",
    "huber_loss",
    "l1_loss",
    "leaky_relu",
    "log_softmax",
    "mse_loss",
    "relu",
    "scaled_dot_product_attention",
    "sigmoid",
    "silu",
    "softmax",
    "softplus",
]
