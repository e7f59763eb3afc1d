"""Playing episodes with a fixed policy: evaluation, recording demonstrations, and video."""
