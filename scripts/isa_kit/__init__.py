"""The parts of `scripts/isa`."""
