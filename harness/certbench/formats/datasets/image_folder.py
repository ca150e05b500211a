"""Lists a folder with a subfolder of images for each class, like torchvision's ImageFolder."""

import os
import unicodedata
from collections.abc import Iterator, Sequence
from pathlib import Path

from certbench.errors import InputError
from certbench.formats.datasets.image_file import SUFFIXES
from certbench.formats.datasets.samples import Classes, ClassNames
from certbench.problem.network import Network
from certbench.text import counted, listed

_SPLITS = {"train", "training", "test", "testing", "val", "valid", "validation"}


def list_images(
    root: Path, classes: ClassNames | None, network: Network
) -> tuple[list[str], list[int], list[str]]:
    """The files relative to `root`, their labels and the folders. `classes` changes no order."""
    try:
        folders = sorted(_visible(root, folders=True), key=portable_name)
        if not folders:
            raise InputError(f"{root}: it needs a subfolder of images for each class")
        outputs = Classes(classes, network) if classes else None
        if not outputs:
            _check_sorted_order(root, folders, network)
        files: list[str] = []
        labels: list[int] = []
        for position, folder in enumerate(folders):
            # ImageFolder sorts by folder first, so a folder's files come before its subfolders'.
            for inner in sorted(_folders_from(root, folder, ()), key=portable_name):
                names = sorted(_visible(root / inner, folders=False), key=portable_name)
                files += [f"{inner}/{name}" for name in names if name.lower().endswith(SUFFIXES)]
            if count := len(files) - len(labels):
                label = outputs.output(folder, str(root / folder)) if outputs else position
                labels += [label] * count
    except OSError as error:
        raise InputError(f"{error.filename}: {error.strerror}") from error
    if not files:
        raise InputError(f"{root}: its subfolders hold no PNG or JPEG files")
    return files, labels, folders


def portable_name(name: str) -> str:
    """The same text on every system: macOS keeps accents apart from their letters."""
    return unicodedata.normalize("NFC", os.fsencode(name).decode(errors="backslashreplace"))


def _visible(folder: Path, folders: bool) -> list[str]:
    with os.scandir(folder) as entries:
        return [
            entry.name
            for entry in entries
            if not entry.name.startswith((".", "__MACOSX")) and entry.is_dir() == folders
        ]


def _folders_from(root: Path, folder: str, above: tuple[Path, ...]) -> Iterator[str]:
    if (real := (root / folder).resolve()) in above:
        raise InputError(f"{root / folder}: this link leads back to a folder that holds it")
    yield folder
    for name in _visible(root / folder, folders=True):
        yield from _folders_from(root, f"{folder}/{name}", (*above, real))


def _check_sorted_order(root: Path, folders: Sequence[str], network: Network) -> None:
    advice = "set classes to the name of every class, in the order of the network's outputs"
    if {name.lower() for name in folders} <= _SPLITS:
        raise InputError(
            f"{root}: its subfolders ({listed(folders)}) look like parts of a data set;"
            f" name one of them in images, or {advice}"
        )
    if len(folders) != network.output_size:
        raise InputError(
            f"{root}: it has {counted(len(folders), 'class folder')} ({listed(folders)}), but"
            f" {network.path} has {counted(network.output_size, 'output')}; {advice}"
        )
    if all(map(str.isdecimal, folders)) and sorted(folders, key=int) != folders:
        raise InputError(
            f"{root}: torchvision's ImageFolder orders these classes as text ({listed(folders)}),"
            f" and other loaders as numbers; {advice}"
        )
