"""The seeded recipe that makes every bundled network, image file and property."""
