"""What Argmax keeps on disk: archives, policy files, checkpoints and run folders."""
