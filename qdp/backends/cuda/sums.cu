// Adding up what the passes leave in double precision. The order of every sum is fixed.
#include "tile.cuh"

constexpr int BLOCK = 256;  // _BLOCK in sums.py.

__global__ void __launch_bounds__(BLOCK) clear(double* sums, long long count) {
    const long long index = static_cast<long long>(blockIdx.x) * BLOCK + threadIdx.x;
    if (index < count) sums[index] = 0;
}

// `sums` is (slices, count).
template <class Real>
__global__ void __launch_bounds__(BLOCK)
sum_slices(const double* sums, long long slices, long long count, Real* values, bool adds) {
    const long long index = static_cast<long long>(blockIdx.x) * BLOCK + threadIdx.x;
    if (index >= count) return;
    double total = adds ? values[index] : 0;
    for (long long slice = 0; slice < slices; ++slice) total += sums[slice * count + index];
    values[index] = total;
}

// From the gradients by each term's angle, (terms, units), to those by each parameter.
//
// Parameter p is used by the terms uses[starts[p]] to uses[starts[p + 1] - 1], with the matching
// `scales`. The shared parameters come first, a block each; then a thread for each entry of
// grad_per_sample (rows, columns). Unit u belongs to sample u % rows.
template <class Real>
__global__ void __launch_bounds__(BLOCK, 4)
sum_gradients(const double* gradients, const int* starts, const int* uses, const double* scales,
              long long rows, long long units, long long shared_count, long long columns,
              Real* grad_shared, Real* grad_per_sample, bool adds_to_shared) {
    __shared__ double of_warp[BLOCK / 32];
    const auto sum = [&](long long parameter, long long first, long long stride) {
        double total = 0;
        for (int use = starts[parameter]; use < starts[parameter + 1]; ++use) {
            double part = 0;
            for (long long u = first; u < units; u += stride) part += gradients[uses[use] * units + u];
            total += scales[use] * part;
        }
        return total;
    };

    if (blockIdx.x >= shared_count) {
        const long long entry = (blockIdx.x - shared_count) * BLOCK + threadIdx.x;
        const long long row = entry % rows, column = entry / rows;
        if (column < columns) {
            grad_per_sample[row * columns + column] = sum(shared_count + column, row, rows);
        }
        return;
    }
    double total = sum_over(32, sum(blockIdx.x, threadIdx.x, BLOCK));
    if (threadIdx.x % 32 == 0) of_warp[threadIdx.x / 32] = total;
    __syncthreads();
    if (threadIdx.x == 0) {
        for (int warp = 1; warp < BLOCK / 32; ++warp) total += of_warp[warp];
        grad_shared[blockIdx.x] = total + (adds_to_shared ? grad_shared[blockIdx.x] : 0);
    }
}
