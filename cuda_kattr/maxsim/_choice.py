"""Chooses the kernel, tiles and grid that score a problem on a GPU."""

from __future__ import annotations

from typing import NamedTuple

from cuda_kattr._device import Device, Target
from cuda_kattr._errors import UnavailableError
from cuda_kattr._kernel.kernel import Kernel
from cuda_kattr.maxsim import _programs
from cuda_kattr.maxsim._arguments import Number, Pointer, pointer, side_of, tokens_of
from cuda_kattr.maxsim._forward import score
from cuda_kattr.maxsim._problem import OUT, SCALES, WINNERS, Problem
from cuda_kattr.maxsim._tiles import (
    MAX_DOCS_PER_PROGRAM,
    STREAMING_ROWS,
    Tiles,
    candidate_tiles,
    docs_per_program,
    multiprocessors,
)


class Choice(NamedTuple):
    """What `maxsim` runs for some arguments."""

    kernel: Kernel
    tiles: Tiles
    shared_bytes: int
    programs: int
    docs_per_program: int


def precision(problem: Problem, gpu: Device | Target) -> str:
    if problem.queries.tokens.dtype != "float32" or not gpu.at_least(80):
        return "ieee"
    # Three bfloat16 parts hold all 24 bits of a float32.
    return "tf32" if problem.request.tf32 else "bf16x6"


def require_fp8(gpu: Device | Target) -> None:
    if not gpu.at_least(89):
        raise UnavailableError(f'fp8 needs sm_89 or later, not {gpu.arch}. Use "int8".')


def choose(problem: Problem, gpu: Device | Target) -> tuple[Choice, list[Pointer | Number]]:
    request, queries, docs = problem.request, problem.queries, problem.docs
    if docs.tokens.dtype == "uint8":
        require_fp8(gpu)
    first_doc, last_doc = problem.doc_range
    common = {
        "query_tokens": tokens_of(queries),
        "doc_tokens": tokens_of(docs),
        "scales": problem.scales and pointer(SCALES, "float32"),
        "out": pointer(OUT, "float32"),
        "winners": request.winners and pointer(WINNERS, request.winners),
        "queries": side_of(queries, fixed_width=bool(request.winners)),
        "docs": side_of(docs, fixed_width=bool(request.winners)),
        "skipped_docs": Number(first_doc),
        "last_doc": Number(last_doc),
        "docs_per_program": Number(1, "i32"),
        "out_query_stride": Number(problem.out_strides[0]),
        "out_doc_stride": Number(problem.out_strides[1]),
    }

    def candidate(tiles: Tiles) -> _programs.Candidate:
        docs_on_rows = tiles.rows <= min(STREAMING_ROWS, tiles.doc_tokens)
        resident = tiles.dim + tiles.dim_rest >= problem.dim
        constants = {
            "DIM": problem.dim,
            "QUERIES": tiles.queries,
            "QUERY_TOKENS": tiles.query_tokens,
            "DOC_TOKENS": tiles.doc_tokens,
            "FIRST": tiles.dim,
            "REST": tiles.dim_rest,
            "FIRST_IN_REGISTERS": tiles.first_in_registers,
            "DOCS_ON_ROWS": docs_on_rows,
            "DOCS": 1 if request.pairs else MAX_DOCS_PER_PROGRAM,
            # Packed offsets may be rewritten on the device, so those queries can be of any length.
            "LONG_QUERIES": bool(queries.packing) or queries.longest > tiles.query_tokens,
            "PAIRS": request.pairs,
            "PRECISION": precision(problem, gpu),
            "INTEGER": docs.tokens.dtype == "int8" and docs_on_rows and resident and gpu.at_least(80),
            "FOLDS": 1 if docs_on_rows else max(tiles.rows // (16 * tiles.warps), 1),
            "OVERLAP": gpu.at_least(90),
            # Unless a loop names its stages, Triton loads ahead only what goes into a product.
            "SCALE_STAGES": tiles.stages if problem.scales else None,
        }
        return _programs.Candidate(common | constants, tiles.warps, tiles.stages, tiles.registers, tiles)

    options = candidate_tiles(problem, gpu, _programs.shared_budget(gpu))
    chosen, program = _programs.first_fit(score, map(candidate, options), gpu)
    tiles = chosen.note
    groups = -(-queries.items // tiles.queries)
    resident = program.resident_blocks * multiprocessors(gpu)
    each = docs_per_program(problem, tiles, max(groups, 1), resident)
    chosen.arguments["docs_per_program"] = Number(each, "i32")
    programs = groups if request.pairs else groups * -(-(last_doc - first_doc) // each)
    return Choice(program.kernel, tiles, program.shared_bytes, programs, each), _programs.parameters(score, chosen)
