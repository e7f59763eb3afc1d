"""Runs large convolutions through cuDNN, where a trial on the card shows it to be right, repeatable and faster."""
