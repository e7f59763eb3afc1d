"""How a replay holds its contents: a ring buffer of steps, and one of frames that the steps point to."""
