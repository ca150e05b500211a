"""ReLU networks as linear, quadratic and semidefinite programs."""
