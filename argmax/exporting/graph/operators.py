"""The operators that an exported graph is made of. A format that has all of them can hold any network that compiles."""

COMPARISONS = {"greater", "greater_equal", "equal"}
UFUNCS = {
    *COMPARISONS,
    *("add", "subtract", "multiply", "divide", "power", "maximum", "minimum"),
    *("negative", "absolute", "sign", "floor", "ceil", "sqrt", "exp", "log", "tanh", "sin", "cos"),
}
"""The operators that do as NumPy's ufuncs of the same names do. Their operands have one type."""

OPERATORS = {
    *UFUNCS,
    *("where", "relu", "sigmoid", "erf", "matmul"),
    "leaky_relu",  # with `slope`
    "elu",  # with `alpha`
    *("cast", "reshape", "broadcast"),  # to the result's type or shape
    "transpose",  # into the order `axes`
    "slice",  # along `axis`, from `start` to `stop` by `step`
    "pad",  # by `widths`, a pair for each axis, with `fill`
    "concatenate",  # along `axis`
    "take",  # along `axis`, at a vector of int64 positions
    "add_rows",  # of (table, positions, rows): a copy of the table with each row added at its position
    "row_numbers",  # 0, 1, 2, ... for the rows of its operand
    *("sum", "mean", "max", "min"),  # along `axes`, which stay with a size of 1
    "argmax",  # along `axis`, which stays with a size of 1. A tie goes to the first
    "softmax",  # along `axis`
    "einsum",  # by `equation`
    "linear",  # of (x, weights), and any bias
    "convolution",  # of the same, with `stride`, `pad`, `dilation` and `groups`
    *("max_pool", "average_pool"),  # with `size`, `stride`, and a `pad` of at most half the size, which averages count
    "layer_norm",  # of (x, gamma, beta) along the last axis, with `eps`
}
"""Every operator's name. The comments give the options that a tensor has for it."""

LOOK_UP = "look_up"
"""The one further operator, for a format that has text: the position of each text among `labels`, or else -1."""
