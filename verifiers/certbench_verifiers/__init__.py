"""The verifiers that ship with certbench."""
