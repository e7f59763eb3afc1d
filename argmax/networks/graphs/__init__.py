"""Networks that are data: a graph of operators, and the link that runs one. A PyTorch module becomes such a graph."""
