import gzip

import pytest

from certbench.errors import InputError
from certbench.formats.files import MEBIBYTE, digest, locate, read_bytes
from tests.harness.formats.builders import write


def test_a_gzipped_file_stands_for_the_plain_one(tmp_path):
    packed = write(tmp_path / "a.gz", gzip.compress(b"abc"))
    assert locate(tmp_path / "a") == packed
    # The first example of FIPS 180-2.
    assert digest(tmp_path / "a").startswith("ba7816bf8f01cfea414140de5dae2223")
    assert locate(write(tmp_path / "a", "abc")) == tmp_path / "a"


@pytest.mark.parametrize(
    ("contents", "cause"),
    [
        (gzip.compress(b"abc")[:-5], "truncated"),
        (b"plain", "malformed gzip"),
        (gzip.compress(bytes(MEBIBYTE + 1)), "limit of 1 MiB"),
    ],
    ids=["truncated", "plain", "large"],
)
def test_bad_gzip_is_refused(tmp_path, contents, cause):
    with pytest.raises(InputError, match=cause):
        read_bytes(write(tmp_path / "a.gz", contents), MEBIBYTE)


@pytest.mark.parametrize("name", ["missing", ".", "a\0b", "x" * 300])
def test_what_is_no_file_is_refused(tmp_path, name):
    with pytest.raises(InputError, match=tmp_path.name):
        locate(tmp_path / name)
