"""What the demo, the tests and the benchmarks use to run real services on this machine."""
