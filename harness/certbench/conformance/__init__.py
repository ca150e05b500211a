"""Tests a verifier on generated instances whose answers are known by construction."""
