// The steps over real states. Backward, the state's tile holds what the pass's first gate met.
#pragma once
#include "tile.cuh"

template <class Real>
__device__ inline Real& real_at(InShared<Pair<Real>> tile, int index) {
    Pair<Real>& pair = tile[fold(index >> 1)];
    return index & 1 ? pair.y : pair.x;
}

template <class Real>
__device__ inline Real twisted(Real value, int index, const Step& step) {
    return __popc(index >> step.run_bits & ~index & (1 << step.run_bits) - 1) & 2 ? -value : value;
}

template <class Real>
struct Sparse {
    // A thread's share of a tile, or of as much as the most threads can take (see _block).
    static constexpr int HELD = 32;
    const Tile<Real>& tile;
    const Step& step;
    const Term* terms;
    const long long *walk, *corners, *starts;
    int item_bits;

    __device__ Sparse(const Tile<Real>& tile, const Step& step, const Term* all_terms,
                      const long long* walk)
        : tile(tile), step(step), terms(all_terms + step.first), walk(walk),
          item_bits(tile.bits + 1 - step.run_bits) {
        corners = walk + item_bits + 1;
        starts = corners + (1 << step.run_bits);
    }

    // In rounds of whole items. Neighbouring threads take one row of neighbouring items, and hold
    // their products until every thread has read what it needs.
    __device__ void multiply(InShared<Pair<Real>> values) const {
        const Real* entries = reinterpret_cast<const Real*>(&tile.staged[0]);
        const int count = min(2 << tile.bits, HELD * tile.lanes), items = count >> step.run_bits;
        const int shift = __ffs(items) - 1;
        for (int first = 0; first < 1 << item_bits; first += items) {
            Real held[HELD];
#pragma unroll
            for (int n = 0; n < HELD; ++n) {
                const int number = tile.lane + n * tile.lanes, row = number >> shift;
                held[n] = 0;
                if (number >= count) continue;
                const int origin = place_at(walk, first + (number & items - 1));
#pragma unroll 1
                for (int t = starts[row]; t < starts[row + 1]; ++t) {
                    held[n] += entries[t] * real_at<Real>(values, origin | corners[terms[t].local]);
                }
            }
            __syncthreads();
#pragma unroll
            for (int n = 0; n < HELD; ++n) {
                const int number = tile.lane + n * tile.lanes;
                if (number >= count) continue;
                const int origin = place_at(walk, first + (number & items - 1));
                real_at<Real>(values, origin | corners[number >> shift]) = held[n];
            }
        }
    }

    // A warp takes a term at a time. One thread calls emit(term, gradient).
    template <class Emit>
    __device__ void differentiate(Emit emit) const {
        const int width = min(tile.lanes, 32), member = tile.lane % width;
        for (int first = 0, row = 0; first < step.length; first += tile.warps()) {
            const int t = min(first + tile.lane / 32, step.length - 1);
            while (starts[row + 1] <= t) ++row;
            const int met = corners[row], seen = corners[terms[t].local];
            Real sum = 0;
            for (int item = member; terms[t].sink && item < 1 << item_bits; item += width) {
                const int origin = place_at(walk, item);
                sum += real_at<Real>(tile.cotangent, origin | seen) * real_at<Real>(tile.psi, origin | met);
            }
            sum = sum_over(width, sum);
            if (!member && first + tile.lane / 32 < step.length) emit(t, sum);
        }
    }
};
