"""Commands that measure Argmax at scale: Ape-X with more actors, and the RAM of a large replay and a long run."""
