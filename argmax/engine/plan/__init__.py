"""The plan: a Chainer link as a fixed list of operations over preallocated buffers, the same for every device."""
