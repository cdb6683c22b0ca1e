"""Drawing shots (see backends/draws.py). An *item* is one group of one row.

Either method gives its outcomes to the tallies a *run* at a time, each with how often it came.
"""

import ctypes
import math
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from qdp.backends import draws as layout
from qdp.backends.cpu.randomness import binomial, folded, random_bits, uniform
from qdp.backends.draws import GROUP, TALLY, DrawTable
from qdp.backends.native import simd
from qdp.backends.native.driver import JOB_BYTES
from qdp.backends.native.jit import CompiledKernel, compile_kernel
from qdp.backends.native.language.routines import inlined, routine
from qdp.backends.native.simd import parity, pointer, record, shifted
from qdp.backends.native.threads import JOB_HEAD, integer_fields

_RUN, _COMPARED, _LANES = 256, 8, 16
_PAIRS = 8  # Of shots, whose random numbers are made together.
_WORDS = _RUN // 64  # Of a plane.
_SPARE = 1 + _COMPARED  # After `ends`, and after `counts`.


class DrawJob(ctypes.Structure):
    _fields_ = (
        *integer_fields(f"{JOB_HEAD} groups group_count tallies places items items_per_ticket"),
        *integer_fields("chances chance_width keys key_width rows_per_key numbers out width"),
        *integer_fields("most_outcomes most_totals refuses_nan"),
        ("negligible", ctypes.c_double),
        ("tolerance", ctypes.c_double),
    )


class WordsJob(ctypes.Structure):
    _fields_ = integer_fields(f"{JOB_HEAD} value out")


_JOB, _WORDS_JOB = np.dtype(DrawJob), np.dtype(WordsJob)
_GROUP_BYTES, _TALLY_BYTES = GROUP.itemsize, TALLY.itemsize


class _Item(NamedTuple):
    job: Any
    group: Any
    stream: Any
    out: Any  # The row's.
    numbers: Any
    outcomes: Any
    times: Any
    planes: Any  # Plane b holds bit b of each of a run's single shots.
    totals: Any
    ends: Any  # ends[n] is the weight of the outcomes before n.
    counts: Any


def scratch_bytes(table: DrawTable) -> int:
    return 8 * (3 * _RUN + table.most_totals + 2 * (table.most_outcomes + _SPARE))


@inlined
def _tally_at(item: Any, index: int) -> Any:
    return record(item.job.tallies + index * _TALLY_BYTES, TALLY)


@inlined
def _picked(item: Any, tally: Any, outcome: int) -> int:
    places, found = shifted(pointer(item.job.places, 0), tally.first_place), 0
    for index in range(tally.length):
        found = found << 1 | outcome >> places[index] & 1
    return found


@routine
def _write_planes(item: Any, count: int) -> None:
    """A mean then takes 64 shots at a time, however many means share them."""
    for n in range(count, _RUN):
        item.outcomes[n] = 0
    for word in range(_WORDS):
        shots = simd.load(item.outcomes, 64 * word, simd.zeros(np.int32(0), 64))
        for first in range(0, item.group.bits, 8):
            octets = simd.convert(shots >> first, np.int8(0))
            for bit in range(first + 7, first - 1, -1):
                item.planes[bit * _WORDS + word] = simd.negative_lanes(octets)
                octets += octets


@inlined
def _odd_shots(item: Any, tally: Any) -> int:
    places, odd = shifted(pointer(item.job.places, 0), tally.first_place), simd.zeros(0, _WORDS)
    for index in range(tally.length):
        odd ^= simd.load(item.planes, places[index] * _WORDS, odd)
    return simd.total(simd.set_bits(odd))


@routine
def _add_up(item: Any, count: int) -> None:
    outcomes, times = item.outcomes, item.times
    for index in range(item.group.first_summed, item.group.stop):
        tally = _tally_at(item, index)
        totals, mask, odd = shifted(item.totals, tally.first_total), tally.mask, 0
        if tally.kind != layout.MEAN:
            for n in range(count):
                totals[_picked(item, tally, outcomes[n])] += times[n]
        elif item.group.is_one_by_one:
            totals[0] += _odd_shots(item, tally)
        else:
            for n in range(count):
                odd += times[n] & -parity(outcomes[n] & mask)
            totals[0] += odd


@routine
def _write_shots(item: Any, first: int, count: int, factor: float) -> None:
    for index in range(item.group.first, item.group.first_summed):
        tally = _tally_at(item, index)
        out, length = shifted(item.out, tally.column), tally.length
        for n in range(count):
            picked = _picked(item, tally, item.outcomes[n])
            if tally.kind == layout.VALUES:
                out[first + n] = item.numbers[tally.first_number + picked] * factor
                continue
            for bit in range(length):
                out[(first + n) * length + bit] = (picked >> length - 1 - bit & 1) * factor


@routine
def _write_guide(item: Any, shift: int) -> None:
    """counts[b] becomes the first outcome that can hold a point p with p >> shift == b."""
    ends, guide, size = item.ends, item.counts, 1 << item.group.bits
    buckets, known = (ends[size] >> shift) + 2, 0
    for bucket in range(buckets):
        guide[bucket] = 0
    for n in range(1, size + 1):
        guide[(ends[n] >> shift) + 1] = n
    for bucket in range(buckets):
        guide[bucket] = known = max(known, guide[bucket])
    for n in range(_COMPARED):
        ends[size + 1 + n] = ends[size]


@routine
def _draw_one_by_one(item: Any, factor: float) -> None:
    shots, bits, outcomes = item.group.shots, item.group.bits, item.outcomes
    weight, shift = float(item.ends[1 << bits]), layout.WEIGHT_BITS + 2 - bits
    _write_guide(item, shift)
    for n in range(_RUN):
        item.times[n] = 1
    for first in range(0, shots, _RUN):
        count = min(_RUN, shots - first)
        for n in range(0, count, 2 * _PAIRS):
            pairs = simd.lane_numbers(_PAIRS) + (first + n >> 1)
            even, odd = random_bits(item.stream, pairs, first + n >> 33)
            points = uniform(simd.interleaved(even, odd)) * weight
            simd.store(outcomes, n, simd.small_as_whole(points))
        for n in range(count):
            point, passed = outcomes[n], _COMPARED
            found = item.counts[point >> shift]
            while passed == _COMPARED:
                passed = simd.count_up_to(
                    simd.load(item.ends, found + 1, simd.zeros(0, _COMPARED)), point
                )
                found += passed
            outcomes[n] = found
        _write_shots(item, first, count, factor)
        _write_planes(item, count)
        _add_up(item, count)


@routine
def _draw_by_halves(item: Any) -> None:
    ends, counts, bits = item.ends, item.counts, item.group.bits
    counts[0] = item.group.shots
    for bit in range(bits - 1, -1, -1):
        for pair in range(1 << bits - 1 - bit):
            low, middle, high = 2 * pair << bit, 2 * pair + 1 << bit, 2 * pair + 2 << bit
            lower, upper, rarer = ends[middle] - ends[low], ends[high] - ends[middle], 0
            if counts[low] and lower and upper:
                chance = min(lower, upper) / (lower + upper)
                rarer = binomial(item.stream, middle, counts[low], chance)
            counts[middle] = rarer if upper <= lower else counts[low] - rarer
            counts[low] -= counts[middle]
    for first in range(0, 1 << bits, _RUN):
        count = min(_RUN, (1 << bits) - first)
        for n in range(count):
            item.outcomes[n], item.times[n] = first + n, counts[first + n]
        _add_up(item, count)


@routine
def _weigh(item: Any, chances: Any) -> float:
    """Fills `ends`, and gives the probabilities' sum."""
    size, ends = 1 << item.group.bits, item.ends
    totals = extents = simd.zeros(0.0, _LANES)
    for n in range(0, size & -_LANES, _LANES):
        part = simd.load(chances, n, totals)
        totals, extents = totals + part, extents + max(part, -part)
    total, extent = simd.total(totals), simd.total(extents)
    for n in range(size & -_LANES, size):
        total, extent = total + chances[n], extent + max(chances[n], -chances[n])
    is_usable = total > 1e-280 and math.isfinite(extent)
    least, scale = total * item.job.negligible / size, 2.0**layout.WEIGHT_BITS / extent
    ends[0] = weight = 0
    for n in range(size if is_usable else 0):
        ends[n + 1] = simd.small_as_whole(simd.where(chances[n] >= least, chances[n] * scale, 0.0))
    for n in range(size if is_usable else 0):
        weight += ends[n + 1]
        ends[n + 1] = weight
    for n in range(0 if weight else size):  # Any outcomes will do.
        ends[n + 1] = n + 1 << layout.WEIGHT_BITS - item.group.bits
    return total


@routine
def _write_totals(item: Any, factor: float) -> None:
    shots = item.group.shots
    for index in range(item.group.first_summed, item.group.stop):
        tally = _tally_at(item, index)
        out, totals = shifted(item.out, tally.column), shifted(item.totals, tally.first_total)
        if tally.kind == layout.MEAN:
            out[0] = (shots - 2 * totals[0]) / shots * factor
            continue
        for n in range(1 << tally.length):
            if tally.kind == layout.FREQUENCIES:
                out[n] = totals[n] / shots * factor
            else:
                out[2 * n] = (totals[n] >> layout.DIGIT_BITS) * factor
                out[2 * n + 1] = (totals[n] & (1 << layout.DIGIT_BITS) - 1) * factor


@cache
def draw_kernel(chance_name: str, out_name: str) -> CompiledKernel:
    chance_like, out_like = (np.dtype(name).type(0) for name in (chance_name, out_name))

    def draw(address: int) -> None:
        job, outcomes = record(address, _JOB), pointer(address + JOB_BYTES, 0)
        times, planes = shifted(outcomes, _RUN), shifted(outcomes, 2 * _RUN)
        totals = shifted(outcomes, 3 * _RUN)
        ends = shifted(totals, job.most_totals)
        counts = shifted(ends, job.most_outcomes + _SPARE)
        first, key, known = job.ticket * job.items_per_ticket, (0, 0), -1
        for index in range(first, min(job.items, first + job.items_per_ticket)):
            row, number = index // job.group_count, index % job.group_count
            call, group = row // job.rows_per_key, record(job.groups + number * _GROUP_BYTES, GROUP)
            words = shifted(pointer(job.keys, np.int32(0)), call * job.key_width)
            if call != known:
                key, known = folded(words, job.key_width), call
            stream = key[0], key[1], number, row if words[0] < 0 else row % job.rows_per_key
            out = shifted(pointer(job.out, out_like), row * job.width)
            numbers = pointer(job.numbers, out_like)
            item = _Item(
                job, group, stream, out, numbers, outcomes, times, planes, totals, ends, counts
            )
            chances = shifted(pointer(job.chances, chance_like), row * job.chance_width)
            total = _weigh(item, shifted(chances, group.start))
            is_nan = not math.isfinite(total)
            is_off = not is_nan and job.tolerance > 0 and max(total - 1, 1 - total) > job.tolerance
            if is_off or (is_nan and job.refuses_nan):
                job.first_bad = min(job.first_bad, row)
            factor = math.nan if is_nan or is_off else 1.0 if job.tolerance > 0 else total
            for n in range(group.totals):
                totals[n] = 0
            if group.is_one_by_one:
                _draw_one_by_one(item, factor)
            else:
                _draw_by_halves(item)
            _write_totals(item, factor)

    return compile_kernel(draw, f"{chance_name}_{out_name}")


def _write_words(address: int) -> None:
    job = record(address, _WORDS_JOB)
    out = pointer(job.out, np.int32(0))
    out[0], out[1] = job.value, job.value >> 32


@cache
def words_kernel() -> CompiledKernel:
    return compile_kernel(_write_words)
