"""For `programs.layers`, until that imports it from the sdk."""

from certbench.sdk import is_moderate

__all__ = ["is_moderate"]
