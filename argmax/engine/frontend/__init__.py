"""The Chainer side of the engine: tracing a function, Argmax's own function nodes, and helpers for links."""
