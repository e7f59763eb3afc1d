"""How often `argmax doctor RUN` is right, and what the vital signs cost."""
