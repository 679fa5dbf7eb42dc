"""The MaxSim kernel. A program keeps a tile of query tokens, and streams a few documents past it."""

import triton
import triton.language as tl
from triton.language.extra.cuda import gdc_wait

from cuda_kattr.maxsim._addressing import (
    is_live,
    load_columns,
    locate,
    maximum,
    token_address,
    token_index,
    without_trailing_padding,
)
from cuda_kattr.maxsim._side import Side


@triton.jit
def _multiply(
    queries: tl.tensor, docs: tl.tensor, sums: tl.tensor, DOCS_ON_ROWS: tl.constexpr, PRECISION: tl.constexpr
) -> tl.tensor:
    docs = docs.to(queries.dtype)
    if DOCS_ON_ROWS:
        sums = tl.dot(docs, tl.trans(queries), sums, input_precision=PRECISION)
    else:
        sums = tl.dot(queries, tl.trans(docs), sums, input_precision=PRECISION)
    return sums


@triton.jit
def _in_registers(tile: tl.tensor) -> tl.tensor:
    # Triton keeps an operand in registers through a loop only if it comes from a product, so add one of zeros.
    left, right = tl.zeros((tile.shape[0], 16), tile.dtype), tl.zeros((16, tile.shape[1]), tile.dtype)
    return tl.dot(left, right, tile.to(tl.float32)).to(tile.dtype)


@triton.jit
def _first_best(values: tl.tensor, best: tl.tensor, AXIS: tl.constexpr) -> tl.tensor:
    # The index, plus a huge penalty for any shortfall. Multiply-adds run at twice the rate of compares and selects.
    indices = tl.expand_dims(tl.arange(0, values.shape[AXIS]), 1 - AXIS).to(tl.float32)
    first = tl.min(tl.fma(tl.expand_dims(best, AXIS) - values, 1.0e38, indices), AXIS)
    return tl.where(first < values.shape[AXIS], first, 0.0).to(tl.int32)


@triton.jit
def _as_digits(queries: tl.tensor, unit: tl.tensor) -> tl.tuple:
    """Two int8 tiles, so that queries = (high * 128 + low) * unit, to 15 bits of each row's largest value."""
    exact = queries.to(tl.float32) / tl.where(unit > 0, unit, 1.0)[:, None]
    high = tl.floor(exact / 128 + 0.5)
    return high.to(tl.int8), tl.floor(exact - high * 128 + 0.5).to(tl.int8)


@triton.jit
def _multiply_digits(digits: tl.tuple, docs: tl.tensor) -> tl.tensor:
    high, low = digits
    return tl.dot(docs, tl.trans(high), out_dtype=tl.int32) * 128 + tl.dot(docs, tl.trans(low), out_dtype=tl.int32)


@triton.jit
def _pick(values: tl.tensor, chosen: tl.tensor) -> tl.tensor:
    return tl.sum(tl.where(chosen, values, 0))


@triton.jit
def score(
    query_tokens: tl.tensor,
    doc_tokens: tl.tensor,
    scales: tl.tensor,
    out: tl.tensor,
    winners: tl.tensor,
    queries: Side,
    docs: Side,
    skipped_docs: tl.tensor,
    last_doc: tl.tensor,
    docs_per_program: tl.tensor,
    out_query_stride: tl.tensor,
    out_doc_stride: tl.tensor,
    DIM: tl.constexpr,
    QUERIES: tl.constexpr,
    QUERY_TOKENS: tl.constexpr,
    DOC_TOKENS: tl.constexpr,
    FIRST: tl.constexpr,
    REST: tl.constexpr,
    FIRST_IN_REGISTERS: tl.constexpr,
    DOCS_ON_ROWS: tl.constexpr,
    DOCS: tl.constexpr,
    LONG_QUERIES: tl.constexpr,
    PAIRS: tl.constexpr,
    PRECISION: tl.constexpr,
    INTEGER: tl.constexpr,
    FOLDS: tl.constexpr,
    OVERLAP: tl.constexpr,
    SCALE_STAGES: tl.constexpr,
) -> None:
    ROWS: tl.constexpr = QUERIES * QUERY_TOKENS
    RESIDENT: tl.constexpr = FIRST + REST >= DIM
    DOC_AXIS: tl.constexpr = 0 if DOCS_ON_ROWS else 1
    SHAPE: tl.constexpr = (DOC_TOKENS, ROWS) if DOCS_ON_ROWS else (ROWS, DOC_TOKENS)
    # Across rows a reduction is costly, so there it waits for the end of the document.
    DEFERRED: tl.constexpr = DOCS_ON_ROWS and winners is None

    UNIFORM: tl.constexpr = docs.item_stride is not None and docs.lengths is None and docs.mask is None
    SPAN: tl.constexpr = QUERY_TOKENS // FOLDS

    if OVERLAP:
        gdc_wait()  # this kernel is started while the one before it ends, which saves a microsecond

    # Neighbouring programs take the same documents, and so find them in L2.
    groups = tl.cdiv(queries.count, QUERIES)
    group = (tl.program_id(0) % groups).to(tl.int64)
    first_doc = group if PAIRS else skipped_docs + (tl.program_id(0) // groups).to(tl.int64) * docs_per_program

    lanes = tl.arange(0, DOCS)
    doc_wanted = (lanes < docs_per_program) & (first_doc + lanes < last_doc)
    doc_starts, doc_lengths, doc_bad = locate(docs, group, first_doc + lanes, doc_wanted)
    if docs.mask is not None:
        SCANNED: tl.constexpr = min(DOCS, 8 if DOC_TOKENS >= 64 else 16)
        doc_lengths, doc_holes = without_trailing_padding(
            docs, group, first_doc, docs_per_program, doc_lengths, SCANNED, 256 if DOC_TOKENS >= 64 else 64
        )
    # An empty document gets one dead tile, so that it is scored like the rest.
    tile_counts = tl.where(doc_wanted, tl.maximum(tl.cdiv(doc_lengths, DOC_TOKENS), 1), 0)
    doc_lengths = tl.where(doc_bad, -1, doc_lengths)
    if docs.table is None:
        doc_starts = doc_starts.to(docs.capacity.dtype)

    query_ids = group * QUERIES + tl.arange(0, QUERIES)
    # A warp holds one run of rows in each fold. With a query spread likewise, its sum stays inside one warp.
    row_queries = group * QUERIES + tl.arange(0, ROWS) // SPAN % QUERIES
    row_positions = tl.arange(0, ROWS) // (QUERIES * SPAN) * SPAN + tl.arange(0, ROWS) % SPAN
    query_starts, query_lengths, query_bad = locate(queries, 0, row_queries, row_queries < queries.count)
    chunks = 1
    if LONG_QUERIES:
        longest = tl.max(query_lengths) if winners is None else queries.longest
        chunks = tl.maximum(tl.cdiv(longest, QUERY_TOKENS), 1)

    for chunk in range(chunks):
        query_positions = chunk * QUERY_TOKENS + row_positions
        query_live = is_live(queries, 0, row_queries, query_positions, query_lengths)
        query_rows, _row_stride, query_dim_stride = token_address(
            query_tokens, queries, 0, row_queries[:, None], query_starts[:, None], query_positions[:, None]
        )
        if RESIDENT:
            query_first = load_columns(query_rows, query_live[:, None], query_dim_stride, 0, DIM, FIRST, FIRST > DIM)
            if FIRST_IN_REGISTERS:
                query_first = _in_registers(query_first)
            if REST:
                query_rest = load_columns(
                    query_rows, query_live[:, None], query_dim_stride, FIRST, DIM, REST, FIRST + REST > DIM
                )
        if INTEGER:
            # Widening int8 documents is slower than reading them, so the queries are narrowed instead.
            largest = tl.reduce(tl.abs(query_first.to(tl.float32)), 1, maximum)
            if REST:
                largest = maximum(largest, tl.reduce(tl.abs(query_rest.to(tl.float32)), 1, maximum))
                rest_digits = _as_digits(query_rest, largest / (127 * 128))
            unit = largest / (127 * 128)
            first_digits = _as_digits(query_first, unit)
        best = tl.full(SHAPE if DEFERRED else (ROWS,), float("-inf"), tl.float32)
        winner = tl.full((ROWS,), -1, tl.int32)

        # One flat loop over all the documents' tiles, so that loads run ahead across their borders.
        lane = 0
        position = 0
        for _tile in tl.range(tl.sum(tile_counts), num_stages=SCALE_STAGES):
            doc = first_doc + lane
            if UNIFORM:
                start = 0
                length = docs.capacity.to(tl.int32)
            else:
                start, length = _pick(doc_starts, lanes == lane), _pick(doc_lengths, lanes == lane)
            first_row, row_stride, dim_stride = token_address(doc_tokens, docs, group, doc, start, position)
            steps = tl.arange(0, DOC_TOKENS)
            if RESIDENT:
                # A repeated token cannot change a maximum, so rows past the end repeat the last and need no mask.
                steps, readable = tl.minimum(steps, length - 1 - position), length > 0
            else:  # long rows cost more to read again than to mask
                readable = steps[:, None] < length - position
            rows = first_row + steps[:, None] * row_stride

            similarity = tl.zeros(SHAPE, tl.float32)
            if INTEGER:
                whole = _multiply_digits(first_digits, load_columns(rows, readable, 1, 0, DIM, FIRST, FIRST > DIM))
                if REST:
                    part = load_columns(rows, readable, 1, FIRST, DIM, REST, FIRST + REST > DIM)
                    whole += _multiply_digits(rest_digits, part)
                similarity = whole.to(tl.float32)
            elif RESIDENT:
                part = load_columns(rows, readable, dim_stride, 0, DIM, FIRST, FIRST > DIM)
                similarity = _multiply(query_first, part, similarity, DOCS_ON_ROWS, PRECISION)
                if REST:
                    part = load_columns(rows, readable, dim_stride, FIRST, DIM, REST, FIRST + REST > DIM)
                    similarity = _multiply(query_rest, part, similarity, DOCS_ON_ROWS, PRECISION)
            else:
                for column in range(0, DIM, FIRST):
                    query_part = load_columns(
                        query_rows, query_live[:, None], query_dim_stride, column, DIM, FIRST, DIM % FIRST != 0
                    )
                    part = load_columns(rows, readable, dim_stride, column, DIM, FIRST, DIM % FIRST != 0)
                    similarity = _multiply(query_part, part, similarity, DOCS_ON_ROWS, PRECISION)
            if scales is not None:
                row_scales = scales + token_index(docs, group, doc, start) + position + steps
                similarity *= tl.expand_dims(
                    tl.load(row_scales, (steps < length - position) & (length > 0), 0.0), 1 - DOC_AXIS
                )
            if not RESIDENT:
                similarity = tl.where(
                    tl.expand_dims(steps < length - position, 1 - DOC_AXIS), similarity, float("-inf")
                )
            if docs.mask is not None and _pick(doc_holes, lanes == lane) > 0:
                live = is_live(docs, group, doc, position + steps, length)
                similarity = tl.where(tl.expand_dims(live, 1 - DOC_AXIS), similarity, float("-inf"))

            if DEFERRED:
                best = maximum(best, similarity)
            else:
                tile_best = tl.reduce(similarity, DOC_AXIS, maximum)
                if winners is not None:
                    winner = tl.where(tile_best > best, position + _first_best(similarity, tile_best, DOC_AXIS), winner)
                best = maximum(best, tile_best)

            finished = position + DOC_TOKENS >= length
            if finished:
                row_best = tl.reduce(best, 0, maximum) if DEFERRED else best
                if INTEGER:
                    row_best *= unit
                row_best = tl.where(query_live, tl.where(length > 0, row_best, float("-inf")), 0.0)
                row_best = tl.where(query_bad | (length < 0), float("nan"), row_best)
                totals = tl.sum(tl.sum(tl.reshape(row_best, (FOLDS, QUERIES, SPAN)), 0), 1)
                targets = out + query_ids * out_query_stride + (doc - skipped_docs) * out_doc_stride
                if LONG_QUERIES:
                    totals += tl.load(targets, (query_ids < queries.count) & (chunk > 0), 0.0)
                tl.store(targets, totals, query_ids < queries.count)
                if winners is not None:
                    # NaN and -inf leave no winner. Some live token must then carry a NaN gradient back.
                    winner = tl.maximum(winner, 0)
                    winner = tl.where(is_live(docs, group, doc, winner, length), winner, length - 1)
                    tl.store(
                        winners
                        + (row_queries if PAIRS else row_queries * docs.count + doc) * queries.longest
                        + query_positions,
                        tl.where(query_live & (length > 0), winner, -1),
                        (row_queries < queries.count) & (query_positions < queries.longest),
                    )
                    winner = tl.full((ROWS,), -1, tl.int32)
                best = tl.full(best.shape, float("-inf"), tl.float32)
            lane += finished.to(tl.int32)
            position = tl.where(finished, 0, position + DOC_TOKENS)
        if LONG_QUERIES:
            tl.debug_barrier()
