import numpy as np
import pytest

import cuda_kattr as ka
from cuda_kattr.maxsim import Packed, explain

pytest.importorskip("triton")


def zeros(*shape, dtype="f2"):
    return np.zeros(shape, dtype)


@pytest.mark.parametrize("target", ["sm_75", "sm_80", "sm_86", "sm_90", "sm_100", "sm_120"])
@pytest.mark.parametrize(
    ("queries", "dim", "dtype"), [(1, 128, "f2"), (64, 128, "f2"), (1, 320, "f2"), (64, 2560, "f2"), (8, 128, "f4")]
)
def test_the_chosen_tiles_fit(target, queries, dim, dtype):
    choice = explain(zeros(queries, 32, dim, dtype=dtype), zeros(10, 100, dim, dtype=dtype), target=target)
    assert choice.kernel.attributes.binary_version == int(target[3:])
    assert 0 < choice.shared_bytes <= ka.Target(target).properties.max_shared_memory_per_block_optin
    assert choice.kernel.occupancy(choice.tiles.warps * 32, choice.shared_bytes).active_blocks > 0


def test_new_lengths_and_counts_compile_nothing():
    def kernel(query_length, docs, doc_length):
        return explain(zeros(query_length, 128), zeros(docs, doc_length, 128), target="H200").kernel

    assert len({kernel(*sizes) for sizes in [(32, 10, 100), (17, 1, 33), (25, 999, 64), (31, 16, 1031)]}) == 1
    packs = [Packed(zeros(total, 128), offsets) for total, offsets in [(99, [0, 41]), (4096, range(0, 4096, 256))]]
    assert len({explain(zeros(32, 128), packed, target="H200").kernel for packed in packs}) == 1


def test_hopper_keeps_half_of_many_queries_out_of_shared_memory():
    choice = explain(zeros(64, 32, 128), zeros(10, 100, 128), target="H200")
    tiles = choice.tiles
    assert tiles.first_in_registers
    assert choice.shared_bytes < (tiles.rows + tiles.stages * tiles.doc_tokens) * 128 * 2
    assert choice.kernel.occupancy(tiles.warps * 32, choice.shared_bytes).active_blocks == 2
