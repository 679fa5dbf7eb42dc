"""Which tiles to try for a problem, best first. Compiling them shows which fit; nothing is timed."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import NamedTuple

from cuda_kattr._device import Device, Target
from cuda_kattr.maxsim._problem import Problem

MAX_DOCS_PER_PROGRAM = 32  # one for each lane of a warp
STREAMING_ROWS = 64  # up to here a kernel waits for memory, not for the matrix units
_RESIDENT_ROW_BYTES = 768
_ASSUMED_MULTIPROCESSORS = 100  # of a target that names no card


class Tiles(NamedTuple):
    """How a MaxSim kernel cuts up its work."""

    queries: int  # queries that a program takes
    query_tokens: int  # tokens of each at a time
    doc_tokens: int  # document tokens at a time
    dim: int  # columns of the embedding's first part
    dim_rest: int  # columns of its second part; if the two are short of d, the first is looped
    warps: int
    stages: int
    registers: int | None = None  # a cap for each thread
    first_in_registers: bool = False  # where the queries' first part stays; else in shared memory

    @property
    def rows(self) -> int:
        return self.queries * self.query_tokens


def power_of_two(at_least: int) -> int:
    return 1 << max(at_least - 1, 0).bit_length()


def multiprocessors(gpu: Device | Target) -> int:
    return getattr(gpu.properties, "multiprocessor_count", _ASSUMED_MULTIPROCESSORS)


def candidate_tiles(problem: Problem, gpu: Device | Target, budget: int) -> Iterator[Tiles]:
    narrowest = 32 if problem.scales else 16
    if gpu.at_least(80):
        for tiles, shared_bytes in _large_tiles(problem, narrowest, multiprocessors(gpu)):
            if shared_bytes > budget:
                continue
            # Two programs on a multiprocessor overlap one's maxima with the other's products.
            if tiles.warps == 8 and tiles.rows * tiles.doc_tokens <= 256 * 64 and 2 * shared_bytes <= budget:
                yield from _for_the_card(tiles._replace(registers=128), problem, gpu)
            yield from _for_the_card(tiles, problem, gpu)
        yield Tiles(*_query_tile(problem, 64), 64, 32, 0, 4, 2)
    else:  # Triton uses no matrix instructions there
        yield Tiles(*_query_tile(problem, 32), 64, narrowest, 0, 4, 2)
    yield Tiles(*_query_tile(problem, 16), 16, narrowest, 0, 4, 1)


def _for_the_card(tiles: Tiles, problem: Problem, gpu: Device | Target) -> Iterator[Tiles]:
    """On Hopper many rows wait for shared memory. Half of each row, kept in registers, takes a quarter of its load."""
    if gpu.compute_capability == (9, 0) and tiles.rows > STREAMING_ROWS and tiles.dim >= 128 and not tiles.dim_rest:
        tiles = tiles._replace(dim=tiles.dim // 2, dim_rest=tiles.dim // 2)
        # A wider half, a mask or winners leave too few registers for a second program.
        if tiles.dim <= 64 and not problem.docs.mask and not problem.request.winners:
            yield tiles._replace(first_in_registers=True)
    yield tiles


def _large_tiles(problem: Problem, narrowest: int, multiprocessors: int) -> Iterator[tuple[Tiles, int]]:
    """Tiles for the matrix units, each with the least shared memory that it can take."""
    dim, itemsize = problem.dim, problem.queries.tokens.itemsize
    first = max(power_of_two(dim + 1) // 2, narrowest)
    rest = max(power_of_two(dim - first), narrowest) if dim > first else 0
    if rest == first:
        first, rest = 2 * first, 0
    row_bytes = (first + rest) * itemsize
    queries, query_tokens = _query_tile(problem, 256 if itemsize == 2 else 64)  # float32 is split in registers
    rows, length = queries * query_tokens, problem.docs.typical_length
    doc_span = max(power_of_two(length), 16)
    has_padding = (problem.docs.mask or problem.docs.lengths) and not problem.docs.packing
    if has_padding and rows <= 32 and length <= 128 and row_bytes <= _RESIDENT_ROW_BYTES:
        doc_span = min(doc_span, 32)  # short documents would leave most of a wider tile empty
    if row_bytes <= _RESIDENT_ROW_BYTES:
        for limit in {rows: None, max(rows // 2, 16): None}:
            # All the query rows with two stages beat half of them with three.
            for doc_tokens, stages in (64, 3), (64, 2), (32, 2):
                doc_tokens = min(doc_tokens, doc_span)
                warps = 8 if limit > 128 else 2 if max(limit, doc_tokens) <= 32 else 4
                tiles = Tiles(*_query_tile(problem, limit), doc_tokens, first, rest, warps, stages)
                yield tiles, (limit + stages * doc_tokens) * row_bytes
    # With few documents a multiprocessor has one program, which then needs more bytes in flight.
    alone = rows <= STREAMING_ROWS and math.prod(problem.docs.shape) <= multiprocessors
    columns = min((256 if alone else 128) // itemsize, max(power_of_two(dim), narrowest))
    doc_tokens = min(128, doc_span)
    for stages in 4, 3, 2:
        tiles = Tiles(queries, query_tokens, doc_tokens, columns, 0, 8 if max(rows, doc_tokens) >= 128 else 4, stages)
        yield tiles, (rows + doc_tokens) * columns * itemsize * stages


def _query_tile(problem: Problem, most_rows: int) -> tuple[int, int]:
    """The queries, and tokens of each, that take the fewest passes over the documents."""
    count = max(problem.queries.items, 1) if problem.shares_docs else 1
    length = max(problem.queries.typical_length, 1)
    if problem.queries.packing:
        length = min(problem.queries.longest, 2 * length) or 1  # a tile waits for its longest query
    tokens = max(power_of_two(length), 16 if count == 1 else 8)
    if power_of_two(count) * tokens <= most_rows:
        return power_of_two(count), tokens
    if not problem.shares_docs:
        return 1, most_rows

    def passes(size: int) -> int:
        return -(-count // (most_rows // size)) * -(-length // size)

    # Of sizes that are about as good, the largest, which reloads queries and scores least often.
    widest = min(tokens, most_rows)
    best = min(
        (size for size in (256, 128, 64, 32, 16, 8) if size <= widest),
        key=lambda size: passes(size) * (1 + 0.02 * widest / size),
    )
    return most_rows // best, best


def docs_per_program(problem: Problem, tiles: Tiles, groups: int, resident_programs: int) -> int:
    """Enough to hide a program's start, and so many that the programs come in whole waves."""
    if problem.request.pairs:
        return 1
    docs = problem.doc_range[1] - problem.doc_range[0]
    uneven = bool(problem.docs.packing or problem.docs.lengths) and not problem.docs.mask  # a mask makes starts slow
    # Programs of uneven documents end at different times, and shorter ones leave a shorter tail.
    wanted_tiles = 10 if uneven and tiles.rows <= STREAMING_ROWS else 48
    if problem.scales:
        wanted_tiles *= 2  # they have half the bytes
    tiles_per_doc = max(-(-problem.docs.typical_length // tiles.doc_tokens), 1)
    most = min(-(-wanted_tiles // tiles_per_doc), MAX_DOCS_PER_PROGRAM)
    fewest_waves = max(-(-docs * groups // (resident_programs * most)), 1)

    def time(count: int) -> int:
        return -(-groups * -(-docs // count) // resident_programs) * (count * tiles_per_doc + 1)

    counts = [-(-docs // max(resident_programs * waves // groups, 1)) for waves in (fewest_waves, fewest_waves + 1)]
    return min((min(max(count, 1), MAX_DOCS_PER_PROGRAM) for count in counts), key=time)
