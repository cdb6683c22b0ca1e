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

    // Neighbouring threads take one row of neighbouring items. The products wait in the last bytes
    // of the group's memory until every thread has read what it needs.
    __device__ void multiply(InShared<Pair<Real>> values, int tile_bytes) const {
        const Real* entries = reinterpret_cast<const Real*>(&tile.staged[0]);
        const int count = 2 << tile.bits, last_item = (1 << item_bits) - 1;
        Real* products = reinterpret_cast<Real*>(&tile.psi[0]) + tile_bytes / int(sizeof(Real)) - count;
#pragma unroll 1
        for (int number = tile.lane; number < count; number += tile.lanes) {
            const int origin = place_at(walk, number & last_item), row = number >> item_bits;
            Real sum = 0;
#pragma unroll 1
            for (int t = starts[row]; t < starts[row + 1]; ++t) {
                sum += entries[t] * real_at<Real>(values, origin | corners[terms[t].local]);
            }
            products[number] = sum;
        }
        __syncthreads();
#pragma unroll 1
        for (int number = tile.lane; number < count; number += tile.lanes) {
            const int origin = place_at(walk, number & last_item);
            real_at<Real>(values, origin | corners[number >> item_bits]) = products[number];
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
#pragma unroll 1
            for (int item = member; terms[t].sink && item < 1 << item_bits; item += width) {
                const int origin = place_at(walk, item);
                sum += real_at<Real>(tile.cotangent, origin | seen) * real_at<Real>(tile.psi, origin | met);
            }
            sum = sum_over(width, sum);
            if (!member && first + tile.lane / 32 < step.length) emit(t, sum);
        }
    }
};
