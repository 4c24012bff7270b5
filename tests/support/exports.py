"""Building exported C, and calling it."""

import ctypes
import re
import shlex
import shutil
import subprocess

import numpy as np
import pytest

import ferrule as fr
from ferrule import ir
from ferrule.arith import substitute_sizes
from ferrule.toolchain import Compiler

STRICT = ["-std=c99", "-Wall", "-Wextra", "-pedantic", "-Werror"]


def needs(*programs):
    missing = [program for program in programs if shutil.which(program) is None]
    return pytest.mark.skipif(bool(missing), reason=f"needs {', '.join(missing)}")


def build(folder, *extra, compiler=None):
    """Runs the line that the folder's header states, with `extra` flags and files."""
    headers = "".join(path.read_text() for path in folder.glob("*.h"))
    _, *arguments = shlex.split(re.search(r"^ \*     (\S*cc -O2 .*)$", headers, re.MULTILINE)[1])
    at = arguments.index("*.c")
    arguments[at : at + 1] = [*extra, *sorted(path.name for path in folder.glob("*.c"))]
    subprocess.run([*(compiler or Compiler.find().command), *arguments], cwd=folder, check=True)


def run_program(folder, main, *flags, compiler=None, runner=()):
    """Builds the folder with a file that has `main`, and gives what it prints."""
    build(folder, "-I.", *flags, main, "-o", "program", compiler=compiler)
    (program,) = (path for path in folder.glob("program*") if path.suffix in ("", ".exe"))
    return subprocess.check_output([*runner, program], cwd=folder, text=True, timeout=600)


class Exported:
    """A model with no state, loaded into this process."""

    def __init__(self, folder, name, *flags):
        build(folder, "-shared", "-fPIC", *flags, "-o", "model.so")
        self._library, self._name = ctypes.CDLL(str(folder / "model.so")), name

    def call(self, function, *args, returns=ctypes.c_int):
        native = getattr(self._library, f"{self._name}_{function}")
        native.restype = returns
        return native(*map(_argument, args))

    def run(self, arena_bytes, *args):
        """Gives the error, if there is one. The arena starts as NaN, and must not be overrun."""
        arena = np.full(arena_bytes + 64, 255, np.uint8)
        code = self.call("run", arena, *args)
        assert (arena[arena_bytes:] == 255).all()
        return code and self.call("error", code, returns=ctypes.c_char_p).decode()


def _argument(value):
    is_array = isinstance(value, np.ndarray)
    return ctypes.c_void_p(value.ctypes.data) if is_array else ctypes.c_int64(value)


def run_standalone(model, feed, folder, *flags, compiler=None, runner=(), **options):
    """The outputs of a program of its own, in which each tensor is a separate allocation.

    `feed` is in the model's order, and no output's size may depend on data.
    """
    fr.export_c(model, folder, name="net", threads=2, **options)
    is_module = isinstance(model, ir.Module)
    main = (model if is_module else fr.from_onnx(model, shapes=options.get("shapes")))["main"]
    sizes = {
        size: actual
        for param, array in zip(main.params, feed.values(), strict=True)
        for size, actual in zip(param.shape, array.shape, strict=True)
        if isinstance(size, ir.Symbol)
    }
    types = substitute_sizes(tuple(y.type for y in ir.unpack(main.body)), sizes)
    tensors = [*feed.values(), *(np.zeros(t.shape, t.dtype.numpy) for t in types)]
    for number, array in enumerate(tensors):
        array.tofile(folder / f"{number}.bin")
    dims = [str(sizes[symbol]) for symbol in main.symbols]
    arena = f"net_arena_bytes({', '.join(dims)})" if dims else "NET_ARENA_BYTES"
    arguments = ", ".join([*dims, *(f"tensors[{n}]" for n in range(len(tensors)))])
    (folder / "example/main.c").write_text(f"""
        #include <stdio.h>
        #include <stdlib.h>
        #include "net.h"
        enum {{ COUNT = {len(tensors)} }};
        static const size_t bytes[] = {{{", ".join(str(array.nbytes) for array in tensors)}}};
        static void *arena, *tensors[COUNT];
        static void exchange(const char *mode) {{
            for (int i = 0; i < COUNT; i++) {{
                char name[20];
                FILE *file = fopen((sprintf(name, "%d.bin", i), name), mode);
                if (*mode == 'w') fwrite(tensors[i], 1, bytes[i], file);
                else if (fread(tensors[i] = malloc(bytes[i]), 1, bytes[i], file) < bytes[i])
                    abort();
                fclose(file);
            }}
        }}
        int main(void) {{
            net_context context;
        #ifdef _WIN32
            arena = _aligned_malloc({arena}, NET_ARENA_ALIGN);
        #else
            if (posix_memalign(&arena, NET_ARENA_ALIGN, {arena})) abort();
        #endif
            net_init(&context, NULL);
            exchange("rb");
            const int code = net_run(&context, arena, {arguments});
            exchange("wb");
            net_free(&context);
            return code;
        }}""")
    run_program(folder, "example/main.c", *flags, compiler=compiler, runner=runner)
    return [
        np.fromfile(folder / f"{number}.bin", array.dtype).reshape(array.shape)
        for number, array in enumerate(tensors)
    ][len(feed) :]
