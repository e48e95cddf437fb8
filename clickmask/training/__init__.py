"""Fine-tuning the decoder on a project's objects, and proving that the result is better."""
