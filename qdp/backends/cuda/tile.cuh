// The tables of backends/plan.py, and the tile of shared memory on which a group of threads works.
//
// A group is `lanes` neighbouring threads, a power of two; a thread block holds one or more. Each
// group has one unit: sample unit % rows, and every `slices`-th block of its state from block
// unit / rows on. All groups take the same steps, so every barrier and shuffle is met by all.
// Spare groups repeat unit 0 and write nothing to global memory.
#pragma once

enum { ROTATE, CONTROLLED, PHASE, SHEAR, WORDS, MARGINAL, CHECK, DENSE, SPARSE, TWIST, PICK };
enum { NO_TABLE, SHARED, PER_SAMPLE };

struct Step {
    int kind, first, length, selectors, walk, flip[4], raised, is_imaginary, first_output, run_bits;
    int is_per_sample, has_sinks, wires, is_restored, is_replay, kept;
};
struct Term {
    int sign, local, source, slot, sink, sink_slot, output, inverted;
    double scale, offset;
};

// Angles are added in fixed point, where a whole turn is the integer's range: sums are exact.
template <class Real> struct Precision;
template <> struct Precision<float> {
    using Pair = float2;
    using Fixed = unsigned;
    using SignedFixed = int;
};
template <> struct Precision<double> {
    using Pair = double2;
    using Fixed = unsigned long long;
    using SignedFixed = long long;
};
template <class Real> using Pair = typename Precision<Real>::Pair;
template <class Real> using Fixed = typename Precision<Real>::Fixed;

// A term as the present step needs it, with the sign of the block's base already applied.
template <class Real>
struct alignas(16) Staged {
    Real cos, sin;  // Of a rotation. `cos` is also a phase's 0 or NaN, a word's seed, a shear's angle.
    Fixed<Real> angle;
    int local;
};

constexpr unsigned WHOLE_WARP = 0xffffffffu;

__device__ inline int parity(int bits) { return __popc(bits) & 1; }

// Where amplitude j lies in a tile. Folding the high bits onto the low four spreads power-of-two
// strides over the banks. It is linear, so XOR masks can be folded on their own. banks.py has it too.
__device__ inline int fold(int j) { return j ^ (((j >> 4) ^ (j >> 8) ^ (j >> 12)) & 15); }

// The place that a walk reaches after `count` moves. It is linear in `count`.
__device__ inline long long place_at(const long long* walk, int count) {
    long long place = 0;
    for (int gray = count ^ (count >> 1); gray; gray &= gray - 1) place ^= walk[__ffs(gray) - 1];
    return place;
}

// The host shim puts a type of its own here, which counts bank conflicts.
template <class T> using InShared = T*;

template <class Real>
struct Tile {
    InShared<Pair<Real>> psi;
    InShared<Pair<Real>> cotangent;  // Backward only.
    InShared<Staged<Real>> staged;
    InShared<Real> partials;  // [warp of the group][term]
    int bits, lanes, lane, base, capacity;

    __device__ int warps() const { return (lanes + 31) / 32; }

    // For the thread of each warp that holds the warp's share of `term`.
    __device__ Real& partial(int term) const { return partials[lane / 32 * capacity + term]; }

    __device__ Real total(int term) const {
        Real sum = 0;
        for (int warp = 0; warp < warps(); ++warp) sum += partials[warp * capacity + term];
        return sum;
    }

    // The selector bits at amplitude 0 of the block.
    __device__ int selectors(const Step& step, const Term* terms) const {
        int bits = 0;
        for (int t = 0; t < step.selectors; ++t) {
            const Term& selector = terms[step.first + step.length + t];
            bits |= (parity(base & selector.sign) ^ selector.inverted) << t;
        }
        return bits;
    }
};

// Whether every selector is 0 at amplitude j, given their bits at amplitude 0.
__device__ inline bool is_selected(const Step& step, const Term* terms, int at_origin, int j) {
#pragma unroll 1
    for (int t = 0; t < step.selectors; ++t) {
        at_origin ^= parity(j & terms[step.first + step.length + t].local) << t;
    }
    return at_origin == 0;
}

// The sum over `width` neighbouring lanes, at most a warp, given to all of them.
template <class Real>
__device__ inline Real sum_over(int width, Real value) {
    for (int distance = min(width, 32) / 2; distance; distance /= 2) {
        value += __shfl_xor_sync(WHOLE_WARP, value, distance);
    }
    return value;
}
