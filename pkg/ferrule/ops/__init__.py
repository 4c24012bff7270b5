"""Tensor operators, each declared in one place with its type rule, evaluation and lowering."""

from ferrule.kernels.operands import KernelBuilder, Operand, Result
from ferrule.kernels.window import Window
from ferrule.ops import random, tuned  # noqa: F401 - they register attributes
from ferrule.ops.activations import gelu, gelu_tanh, relu, sigmoid
from ferrule.ops.attention import Attention
from ferrule.ops.calls import call_function
from ferrule.ops.convolution import Conv, conv
from ferrule.ops.creation import full, iota
from ferrule.ops.group_norm import GroupNorm
from ferrule.ops.indexing import gather, gather_elements
from ferrule.ops.joining import Concat, Pad, concat, pad
from ferrule.ops.machinery import scalar_lowering  # noqa: F401 - they register attributes
from ferrule.ops.machinery.attributes import LOWERING, Access
from ferrule.ops.machinery.declaration import Operator, expect, operator
from ferrule.ops.marks import compiler_begin, compiler_end
from ferrule.ops.normalization import BatchNorm, Normalize, Softmax, normalize, softmax
from ferrule.ops.pooling import Pool, average_pool, max_pool
from ferrule.ops.products import Matmul, matmul
from ferrule.ops.quantization import Dequantize, Quantize, dequantize, quantize
from ferrule.ops.reductions import Reduce, Reducer, mean, reduce
from ferrule.ops.views import (
    Broadcast,
    Reshape,
    Slice,
    Transpose,
    broadcast_to,
    move_axis,
    reshape,
    slice_axis,
    transpose,
)

__all__ = [
    "LOWERING",
    "Access",
    "Attention",
    "BatchNorm",
    "Broadcast",
    "Concat",
    "Conv",
    "Dequantize",
    "GroupNorm",
    "KernelBuilder",
    "Matmul",
    "Normalize",
    "Operand",
    "Operator",
    "Pad",
    "Pool",
    "Quantize",
    "Reduce",
    "Reducer",
    "Reshape",
    "Result",
    "Slice",
    "Softmax",
    "Transpose",
    "Window",
    "average_pool",
    "broadcast_to",
    "call_function",
    "compiler_begin",
    "compiler_end",
    "concat",
    "conv",
    "dequantize",
    "expect",
    "full",
    "gather",
    "gather_elements",
    "gelu",
    "gelu_tanh",
    "iota",
    "matmul",
    "max_pool",
    "mean",
    "move_axis",
    "normalize",
    "operator",
    "pad",
    "quantize",
    "reduce",
    "relu",
    "reshape",
    "sigmoid",
    "slice_axis",
    "softmax",
    "transpose",
]
