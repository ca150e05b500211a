"""A classifier of 2 × 2 images, and a geometric suite for it."""

import numpy as np
import onnx.parser

SUITE = """[[benchmark]]
name = "shift"
network = "pixels.onnx"
images = "images.npz"
"""


def write_pixel_suite(folder, keys='transform = "T(1,0)"', labels=(0, 1), images=None):
    """Each pixel is a class's score. The top left one is lit, so moving right makes class 1 win."""
    text = """<ir_version: 8, opset_import: ["" : 13]>
        net (float[1, 1, 2, 2] x) => (float[1, 4] y) { y = Flatten(x) }"""
    onnx.save(onnx.parser.parse_model(text), folder / "pixels.onnx")
    lit = np.tile([[1.0, 0.0], [0.0, 0.0]], (len(labels), 1, 1))
    np.savez(folder / "images.npz", images=lit if images is None else images, labels=labels)
    (folder / "suite.toml").write_text(SUITE + keys, encoding="utf-8")
    return folder / "suite.toml"
