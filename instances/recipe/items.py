"""Each bundled file, by its path in instances/, and what writes it. Later ones may read earlier."""

from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path

from .architectures import convolutional, dense
from .data import fashion, iris, mnist, write_held_out_images
from .iris_properties import write_properties
from .losses import Adversarial, plain
from .training import Classifier

small_convolutional = partial(convolutional, 8, 16, 50)

ITEMS: Mapping[str, Callable[[Path], None]] = {
    "iris/dense.onnx": Classifier(
        iris, partial(dense, 4, 24, 24, 24, 3), plain, epochs=300, batch_size=20
    ),
    "iris/instances.csv": write_properties,
    "mnist/held_out.npz": lambda path: write_held_out_images(mnist(), path),
    "mnist/dense_plain.onnx": Classifier(mnist, partial(dense, 784, 50, 50, 10), plain, epochs=20),
    "mnist/conv_pgd.onnx": Classifier(
        mnist, small_convolutional, Adversarial(epsilon=0.1, steps=4), epochs=15
    ),
    "fashion/held_out.npz": lambda path: write_held_out_images(fashion(), path),
    "fashion/conv_plain.onnx": Classifier(fashion, small_convolutional, plain, epochs=3),
}
