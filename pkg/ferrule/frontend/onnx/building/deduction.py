"""Fixing the sizes that a file leaves open, although its nodes allow only one value."""

from __future__ import annotations

from ferrule.ir import MAIN, Function, Module, Var
from ferrule.ops.caches import Extend
from ferrule.passes.analysis.dataflow import tensor_calls
from ferrule.passes.options.binding import bind_params


def with_deduced_sizes(module: Module) -> Module:
    """Fixes a cache's open inner sizes, such as `kv_cache_dim`, to those of its new rows.

    Other sizes stay open even where a run must check them, as exported C takes each as an argument.
    """
    main = module[MAIN]
    assert isinstance(main, Function)
    sizes: dict[Var, int] = {
        old: new
        for call in tensor_calls(main.body)
        if call.op is Extend.op
        for old, new in zip(call.args[0].shape[3:], call.args[1].shape[3:], strict=True)
        if isinstance(old, Var) and old in main.symbols and isinstance(new, int)
    }
    return bind_params(module, sizes) if sizes else module
