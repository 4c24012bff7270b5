"""Small models with state, written as the exporters of decoders write them."""

from support.onnx_models import parse


def _named(model):
    """The text syntax has no dots in names."""
    text = model.SerializeToString()
    for old in (b"past_key_values_0_", b"present_0_"):
        text = text.replace(old, old[:-3] + b".0.")
    return type(model).FromString(text)


def decoder():
    """One head of attention over a cache, whose tokens are rows of a table."""
    return _named(
        parse("""
        g (int64[batch, length] ids, float[batch, 2, past, 8] past_key_values_0_key,
           float[batch, 2, past, 8] past_key_values_0_value)
            => (float[batch, 2, length, 8] y, float[batch, 2, total, 8] present_0_key,
                float[batch, 2, total, 8] present_0_value) {
            zero = Constant<value_float = 0.0>()
            one = Constant<value_float = 1.0>()
            count = Constant<value_float = 160.0>()
            numbers = Range(zero, count, one)
            waves = Sin(numbers)
            rows = Constant<value_ints = [10, 2, 8]>()
            table = Reshape(waves, rows)
            found = Gather(table, ids)
            x = Transpose<perm = [0, 2, 1, 3]>(found)
            v = Cos(x)
            present_0_key = Concat<axis = 2>(past_key_values_0_key, x)
            present_0_value = Concat<axis = -2>(past_key_values_0_value, v)
            keys = Transpose<perm = [0, 1, 3, 2]>(present_0_key)
            scores = MatMul(x, keys)
            weights = Softmax(scores)
            y = MatMul(weights, present_0_value)
        }""")
    )


def merged_decoder():
    """Its first step projects `memory`, which later steps read from a cache."""
    return _named(
        parse(
            """
        g (float[batch, length, 4] x, float[batch, frames, 4] memory,
           float[batch, past, 4] past_key_values_0_decoder,
           float[batch, frames, 4] past_key_values_0_encoder, bool[1] use_cache_branch)
            => (float[batch, 1, 4] y, float[batch, total, 4] present_0_decoder,
                float[batch, frames, 4] present_0_encoder) {
            y, present_0_decoder, present_0_encoder = If(use_cache_branch) <
                then_branch = later () => (a, b, c) {
                    b = Concat<axis = 1>(past_key_values_0_decoder, x)
                    c = Constant<value = float[0, 1, 4] {}>()
                    all = Concat<axis = 1>(b, past_key_values_0_encoder)
                    a = ReduceMean<axes = [1]>(all)
                },
                else_branch = first () => (d, e, f) {
                    e = Identity(x)
                    f = Tanh(memory)
                    both = Concat<axis = 1>(e, f)
                    d = ReduceMean<axes = [1]>(both)
                }>
        }""",
            opset=17,
        )
    )


def recurrence(batch="?"):
    """A state `h` of fixed width, and the last three inputs as a window that slides."""
    return parse(f"""
        g (float[{batch}, 4] x, float[{batch}, 4] h, float[seen, 4] window)
            => (float[{batch}, 4] y, float[{batch}, 4] next_h, float[?, 4] next_window) {{
            sum = Add(x, h)
            next_h = Tanh(sum)
            joined = Concat<axis = 0>(window, x)
            start = Constant<value_ints = [-3]>()
            end = Constant<value_ints = [1000]>()
            next_window = Slice(joined, start, end)
            top = ReduceMax<keepdims = 0>(joined)
            y = Mul(next_h, top)
        }}""")


RECURRENT = {"h": "next_h", "window": "next_window"}
