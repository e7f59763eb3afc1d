"""Playing episodes with a fixed policy: loading one, evaluation, recording and video."""
