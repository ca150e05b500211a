"""QPRel: a convex quadratic program whose optimum bounds a squared radius from below."""
