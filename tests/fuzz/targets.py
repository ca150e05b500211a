"""Each target reads some bytes, with a folder to write them to. Its seeds are all accepted."""

from tests.fuzz import properties

TARGETS = {
    "vnnlib": (properties.vnnlib, properties.VNNLIB_SEEDS),
    "witness": (properties.witness, properties.WITNESS_SEEDS),
    "transform": (properties.transform, properties.TRANSFORM_SEEDS),
}
