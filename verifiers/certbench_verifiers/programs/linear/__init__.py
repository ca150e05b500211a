"""The triangle relaxation, as a linear program."""
