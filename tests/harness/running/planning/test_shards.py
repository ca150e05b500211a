import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from certbench.errors import InputError
from certbench.problem.suite import Broken, Instance
from certbench.running.planning.shards import Shard, parse_shard


@settings(derandomize=True, max_examples=60, deadline=None)
@given(st.lists(st.sampled_from([1, 5, 60, 300]), min_size=1, max_size=40), st.integers(1, 9))
def test_shards_are_balanced_stable_and_cover_everything_once(timeouts, count):
    instances = [Instance(f"b{i % 3}", i, "", {}, Broken(""), t) for i, t in enumerate(timeouts)]
    shards = [Shard(number + 1, count) for number in range(count)]
    parts = [shard.take(instances) for shard in shards]
    assert sorted(one.index for part in parts for one in part) == list(range(len(instances)))
    loads = [sum(one.timeout for one in part) for part in parts]
    assert max(loads) - min(loads) <= max(timeouts)
    assert [shard.take(instances[::-1])[::-1] for shard in shards] == parts


@pytest.mark.parametrize("text", ["0/4", "5/4", "1", "/4", "1/0", "-1/4", "a/b"])
def test_a_bad_shard_is_refused(text):
    with pytest.raises(InputError, match="from 1 to N"):
        parse_shard(text)
