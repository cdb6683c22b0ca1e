// Drawing shots (see backends/draws.py). A block takes one group of one row at a time. Its atomics
// add whole numbers, so their order does not matter.
#include "randomness.cuh"

constexpr int BLOCK = 128;  // _MOST_THREADS in draws.py.
constexpr int DIGIT_BITS = 24;

enum { MEAN, FREQUENCIES, COUNTS, BITS, VALUES };

using Count = unsigned long long;

struct Group {
    long long start, bits, shots, is_one_by_one, first, first_summed, stop, totals;
};

struct Tally {
    long long kind, column, first_total, mask, first_place, length, first_number;
};

__device__ inline long long picked(const Tally& tally, const long long* places, long long outcome) {
    long long found = 0;
    for (int n = 0; n < tally.length; ++n) {
        found = found << 1 | (outcome >> places[tally.first_place + n] & 1);
    }
    return found;
}

// Makes ends[n] the weight of the outcomes before n, and gives the probabilities' sum. Each thread
// takes a run of neighbours.
template <class Real>
__device__ double weigh(const Real* chances, long long size, double negligible, Count* ends) {
    __shared__ double sums[BLOCK];
    __shared__ double extents[BLOCK];
    __shared__ Count weights[BLOCK];
    const long long first = size * threadIdx.x / blockDim.x;
    const long long stop = size * (threadIdx.x + 1) / blockDim.x;
    double total = 0, extent = 0;
    for (long long n = first; n < stop; ++n) {
        total += chances[n];
        extent += fabs(double(chances[n]));
    }
    sums[threadIdx.x] = total;
    extents[threadIdx.x] = extent;
    __syncthreads();
    total = extent = 0;
    for (unsigned thread = 0; thread < blockDim.x; ++thread) {
        total += sums[thread];
        extent += extents[thread];
    }
    const bool is_usable = total > 1e-280 && isfinite(extent);
    Count weight = 0;
    for (long long n = first; n < stop; ++n) {
        if (is_usable && chances[n] >= total * negligible / size) {
            weight += Count(chances[n] * (0x1p52 / extent));
        }
        ends[n + 1] = weight;
    }
    weights[threadIdx.x] = weight;
    __syncthreads();
    Count before = 0, all = 0;
    for (unsigned thread = 0; thread < blockDim.x; ++thread) {
        all += weights[thread];
        if (thread < threadIdx.x) before = all;
    }
    // With no weight at all, any outcomes will do.
    for (long long n = first; n < stop; ++n) ends[n + 1] = all ? ends[n + 1] + before : n + 1;
    if (threadIdx.x == 0) ends[0] = 0;
    return total;
}

__device__ inline void draw_by_halves(const Stream& stream, int bits, const Count* ends,
                                      Count* counts) {
    for (long long half = 1ll << bits >> 1; half; half >>= 1) {
        const long long stride = 2 * half * blockDim.x;
        for (long long low = 2 * half * threadIdx.x; low >> bits == 0; low += stride) {
            const long long middle = low + half, high = middle + half;
            const Count lower = ends[middle] - ends[low], upper = ends[high] - ends[middle];
            Count rarer = 0;
            if (counts[low] && lower && upper) {
                const double less = upper <= lower ? upper : lower;
                rarer = binomial(stream, middle, counts[low], less / double(lower + upper));
            }
            counts[middle] = upper <= lower ? rarer : counts[low] - rarer;
            counts[low] -= counts[middle];
        }
        __syncthreads();
    }
}

__device__ inline long long drawn_outcome(const Stream& stream, long long shot, long long size,
                                          const Count* ends) {
    const Uniforms drawn = uniforms(stream, shot >> 1, shot >> 33);
    const Count point = (shot & 1 ? drawn.second : drawn.first) * double(ends[size]);
    long long outcome = 0;
    for (long long half = size >> 1; half; half >>= 1) {
        if (ends[outcome + half] <= point) outcome += half;
    }
    return outcome;
}

template <class Out>
__device__ void write_shot(const Tally& tally, long long shot, long long bits, const Out* numbers,
                           double factor, Out* out) {
    if (tally.kind == VALUES) out[shot] = numbers[tally.first_number + bits] * factor;
    for (int bit = 0; tally.kind == BITS && bit < tally.length; ++bit) {
        out[shot * tally.length + bit] = (bits >> (tally.length - 1 - bit) & 1) * factor;
    }
}

// For a MEAN, the total is the number of shots whose parity is odd.
__device__ inline void add_up(const Tally& tally, const long long* places, const Count* counts,
                              long long size, Count* totals) {
    Count odd = 0;
    for (long long n = threadIdx.x; n < size; n += blockDim.x) {
        if (tally.kind == MEAN) odd += __popcll(n & tally.mask) & 1 ? counts[n] : 0;
        else if (counts[n]) atomicAdd(totals + picked(tally, places, n), counts[n]);
    }
    if (odd) atomicAdd(totals, odd);
}

template <class Out>
__device__ void write_totals(const Tally& tally, const Count* totals, long long shots,
                             double factor, Out* out) {
    const long long size = tally.kind == MEAN ? 1 : 1ll << tally.length;
    for (long long n = threadIdx.x; n < size; n += blockDim.x) {
        const long long count = totals[n];
        if (tally.kind == COUNTS) {
            out[2 * n] = (count >> DIGIT_BITS) * factor;
            out[2 * n + 1] = (count & ((1 << DIGIT_BITS) - 1)) * factor;
        } else {
            out[n] = double(tally.kind == MEAN ? shots - 2 * count : count) / shots * factor;
        }
    }
}

// `work` has 2 * most_outcomes + 1 + most_totals numbers for each block. `first_bad_row` may be
// null, or starts as all ones.
template <class Real, class Out>
__global__ void __launch_bounds__(BLOCK, 2)
draw(const Group* groups, const Tally* tallies, const long long* places, long long group_count,
     long long rows, const Real* chances, long long chance_width, const int* keys,
     long long key_width, long long rows_per_key, const Out* numbers, Out* results, long long width,
     double negligible, double tolerance, bool refuses_nan, unsigned long long* first_bad_row,
     long long* work, long long most_outcomes, long long most_totals) {
    work += blockIdx.x * (2 * most_outcomes + 1 + most_totals);
    Count* ends = reinterpret_cast<Count*>(work);
    Count *counts = ends + most_outcomes + 1, *totals = counts + most_outcomes;
    for (long long item = blockIdx.x; item < rows * group_count; item += gridDim.x) {
        const long long row = item / group_count;
        const Group group = groups[item % group_count];
        const long long size = 1ll << group.bits;
        const int* words = keys + row / rows_per_key * key_width;
        Words key{};
        for (unsigned n = 0; n < key_width; ++n) {
            key = philox({unsigned(words[n]), n, 0, 0}, key.a, key.b);
        }
        const unsigned own_row = words[0] < 0 ? row : row % rows_per_key;
        const Stream stream{key.a, key.b, unsigned(item % group_count), own_row};

        const Real* own = chances + row * chance_width + group.start;
        const double total = weigh(own, size, negligible, ends);
        const bool is_nan = !isfinite(total);
        const bool is_off = !is_nan && tolerance > 0 && fabs(total - 1) > tolerance;
        if ((is_off || (is_nan && refuses_nan)) && first_bad_row && threadIdx.x == 0) {
            atomicMin(first_bad_row, Count(row));
        }
        const double not_a_number = __longlong_as_double(-1);
        const double factor = is_nan || is_off ? not_a_number : tolerance > 0 ? 1 : total;
        for (long long n = threadIdx.x; n < size; n += blockDim.x) {
            counts[n] = n || group.is_one_by_one ? 0 : group.shots;
        }
        for (long long n = threadIdx.x; n < group.totals; n += blockDim.x) totals[n] = 0;
        __syncthreads();

        Out* out = results + row * width;
        if (!group.is_one_by_one) draw_by_halves(stream, group.bits, ends, counts);
        const long long single_shots = group.is_one_by_one ? group.shots : 0;
        for (long long shot = threadIdx.x; shot < single_shots; shot += blockDim.x) {
            const long long outcome = drawn_outcome(stream, shot, size, ends);
            atomicAdd(counts + outcome, 1ull);
            for (long long t = group.first; t < group.first_summed; ++t) {
                const long long bits = picked(tallies[t], places, outcome);
                write_shot(tallies[t], shot, bits, numbers, factor, out + tallies[t].column);
            }
        }
        __syncthreads();
        for (long long t = group.first_summed; t < group.stop; ++t) {
            add_up(tallies[t], places, counts, size, totals + tallies[t].first_total);
        }
        __syncthreads();
        for (long long t = group.first_summed; t < group.stop; ++t) {
            const Tally& tally = tallies[t];
            write_totals(tally, totals + tally.first_total, group.shots, factor, out + tally.column);
        }
    }
}

__global__ void __launch_bounds__(32) write_words(long long value, int* out) {
    if (threadIdx.x < 2) out[threadIdx.x] = int(value >> 32 * threadIdx.x);
}
