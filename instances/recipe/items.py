"""Each bundled file, by its path in instances/, and what writes it. Later ones may read earlier."""

from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path

from certbench.problem.transform_notation import parse_transform

from .architectures import convolutional, dense
from .augmentation import Augmented
from .data import (
    IRIS_FEATURES,
    WINE_FEATURES,
    fashion,
    iris,
    mnist,
    wine,
    write_held_out_images,
    write_held_out_rows,
)
from .equivalence import write_pairs, write_pruned
from .iris_properties import write_properties
from .losses import Adversarial, Certified, plain
from .margins import l2_margins, linf_margins
from .training import Classifier

small_convolutional = partial(convolutional, 8, 16, 50)
small_dense = partial(dense, 784, 50, 50, 10)

iris_dense = partial(Classifier, iris, partial(dense, 4, 24, 24, 24, 3), epochs=300, batch_size=20)
wine_dense = partial(Classifier, wine, partial(dense, 13, 24, 24, 3), epochs=60, batch_size=20)
mnist_dense = partial(Classifier, mnist, small_dense, epochs=20)
mnist_conv = partial(Classifier, mnist, small_convolutional, epochs=15)
fashion_dense = partial(Classifier, fashion, small_dense, epochs=2)
fashion_conv = partial(Classifier, fashion, small_convolutional)

MNIST_PGD = Adversarial(epsilon=0.1, steps=4)
FASHION_PGD = Adversarial(epsilon=0.05, steps=2)
INTERVAL_BOUND = Certified(linf_margins, epsilon=0.1)

ROTATION = parse_transform("R(30)")
TRANSLATION = parse_transform("T(2,2)")
SCALE = parse_transform("Sc(20)")
MIXED = parse_transform("Sh(10), R(10), Sc(5), B(5,0.01)")

ITEMS: Mapping[str, Callable[[Path], None]] = {
    "iris/dense.onnx": iris_dense(plain),
    "iris/instances.csv": write_properties,
    "iris/dense_pruned.onnx": write_pruned,
    "iris/pairs.csv": write_pairs,
    "iris/held_out.csv": lambda path: write_held_out_rows(iris(), IRIS_FEATURES, path),
    "iris/dense_l2.onnx": iris_dense(Certified(l2_margins, epsilon=0.2)),
    "wine/held_out.csv": lambda path: write_held_out_rows(wine(), WINE_FEATURES, path),
    "wine/dense_plain.onnx": wine_dense(plain),
    "wine/dense_l2.onnx": wine_dense(Certified(l2_margins, epsilon=1.0)),
    "mnist/held_out.npz": lambda path: write_held_out_images(mnist(), path),
    "mnist/dense_plain.onnx": mnist_dense(plain),
    "mnist/dense_l2.onnx": mnist_dense(Certified(l2_margins, epsilon=1.0)),
    "mnist/dense_linf.onnx": mnist_dense(INTERVAL_BOUND),
    "mnist/conv_plain.onnx": mnist_conv(plain),
    "mnist/conv_pgd.onnx": mnist_conv(MNIST_PGD),
    "mnist/conv_linf.onnx": mnist_conv(INTERVAL_BOUND, epochs=40),
    "mnist/conv_translation_plain.onnx": mnist_conv(Augmented(TRANSLATION, plain)),
    "mnist/conv_translation_pgd.onnx": mnist_conv(Augmented(TRANSLATION, MNIST_PGD)),
    "mnist/conv_translation_linf.onnx": mnist_conv(
        Augmented(TRANSLATION, INTERVAL_BOUND), epochs=40
    ),
    "mnist/conv_rotation_pgd.onnx": mnist_conv(Augmented(ROTATION, MNIST_PGD)),
    "mnist/conv_mixed_pgd.onnx": mnist_conv(Augmented(MIXED, MNIST_PGD)),
    "fashion/held_out.npz": lambda path: write_held_out_images(fashion(), path),
    "fashion/dense_plain.onnx": fashion_dense(plain),
    "fashion/dense_l2.onnx": fashion_dense(Certified(l2_margins, epsilon=1.0)),
    "fashion/dense_linf.onnx": fashion_dense(INTERVAL_BOUND),
    "fashion/conv_plain.onnx": fashion_conv(plain, epochs=3),
    "fashion/conv_scale_pgd.onnx": fashion_conv(Augmented(SCALE, FASHION_PGD), epochs=2),
    "fashion/conv_mixed_pgd.onnx": fashion_conv(Augmented(MIXED, FASHION_PGD), epochs=2),
}
