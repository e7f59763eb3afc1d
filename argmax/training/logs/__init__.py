"""Where a run's metrics go: JSON lines, TensorBoard, trackers and the progress display."""
