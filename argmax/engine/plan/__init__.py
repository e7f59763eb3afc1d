"""The plan: a Chainer function as a fixed list of operations over preallocated buffers, the same for every device."""
