"""The verifiers that ship with certbench."""

from certbench_verifiers import environment  # noqa: F401  (it has to run before torch is imported)
