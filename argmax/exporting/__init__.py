"""Writes a policy for other programs and people: for ONNX or PyTorch, as weights, or with a model card for the Hub."""
