"""Writes a policy for other programs and people: as ONNX, as Chainer weights, or with a model card for the Hub."""
