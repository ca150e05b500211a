"""Rebuild the bundled instances: python -m instances.recipe [ITEM]..."""

import argparse
from pathlib import Path

import torch

from .items import ITEMS


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m instances.recipe", description=__doc__)
    parser.add_argument("items", nargs="*", metavar="ITEM", help=f"of {', '.join(ITEMS)}")
    chosen = parser.parse_args().items or list(ITEMS)
    if unknown := [name for name in chosen if name not in ITEMS]:
        parser.error(f"there is no item {unknown[0]}; choose from {', '.join(ITEMS)}")

    torch.set_num_threads(1)  # the order of sums, and so the weights, depend on the thread count
    for name, write in ITEMS.items():
        if name in chosen:
            print(name, flush=True)
            path = Path(__file__).parent.parent / name
            path.parent.mkdir(exist_ok=True)
            write(path)


if __name__ == "__main__":
    main()
