"""The verifier contract, and how verifiers are found."""
