"""Neural networks as plain functions. Parameters are arrays, in nested lists, tuples and dicts."""

from masago.nn.activations import cross_entropy, log_softmax, relu, sigmoid, softmax, tanh
from masago.nn.initialisers import glorot_uniform, he_normal, init_conv2d, init_linear
from masago.nn.layers import avg_pool2d, conv2d, linear, max_pool2d
from masago.nn.optimisers import AdamState, adam, adam_state, sgd, sgd_state
from masago.nn.trees import tree_map
from masago.nn.weights import load, save

__all__ = [
    "AdamState", "adam", "adam_state", "avg_pool2d", "conv2d", "cross_entropy", "glorot_uniform", "he_normal",
    "init_conv2d", "init_linear", "linear", "load", "log_softmax", "max_pool2d", "relu", "save", "sgd",
    "sgd_state", "sigmoid", "softmax", "tanh", "tree_map",
]  # fmt: skip
