// Amplitude encoding: out[r] = pad(rows[r]) / |pad(rows[r])|.
//
// rows   (batch, features) at any strides, which count elements
// out    (batch, size) contiguous pairs of (re, im); size is a power of two, at least 2
//
// Threads are numbered along the grid, and each row has `lanes` of them, a power of two. Up to
// BLOCK lanes, encode_rows is the only launch. Beyond that a row spans lanes / BLOCK blocks, and
// sum_parts goes first to leave one Part for each block in `parts`.
#include "row_norm.cuh"

constexpr int BLOCK = 256;

struct Seat {
    long long row;
    int lane;
};

__device__ inline Seat find_seat(int lanes) {
    const long long thread = static_cast<long long>(blockIdx.x) * BLOCK + threadIdx.x;
    return {thread >> (__ffs(lanes) - 1), static_cast<int>(thread & (lanes - 1))};
}

// Neighbouring lanes store neighbouring 16 bytes: one complex128 each, or two complex64.
template <class Amplitude>
__device__ inline void store_state(double* state, int size, Amplitude amplitude, int lane, int lanes) {
#pragma unroll 4
    for (int index = lane; index < size; index += lanes) {
        reinterpret_cast<double2*>(state)[index] = amplitude(index);
    }
}

template <class Amplitude>
__device__ inline void store_state(float* state, int size, Amplitude amplitude, int lane, int lanes) {
    // A view into a larger tensor may start at an odd amplitude. The test stays outside the
    // loops: inside one, the compiler merges its branches into scalar stores.
    if (reinterpret_cast<unsigned long long>(state) % sizeof(float4) == 0) {
#pragma unroll 2
        for (int pair = lane; pair < size / 2; pair += lanes) {
            const auto a = amplitude(2 * pair), b = amplitude(2 * pair + 1);
            reinterpret_cast<float4*>(state)[pair] = make_float4(a.x, a.y, b.x, b.y);
        }
    } else {
#pragma unroll 1
        for (int index = lane; index < size; index += lanes) {
            const auto a = amplitude(index);
            reinterpret_cast<float2*>(state)[index] = make_float2(a.x, a.y);
        }
    }
}

template <class Element, class Real>
__global__ void __launch_bounds__(BLOCK)
sum_parts(const Element* __restrict__ rows, long long row_stride, long long column_stride,
          long long features, long long lanes, Part* __restrict__ parts) {
    const Seat seat = find_seat(lanes);
    const Row<Element> row{rows + seat.row * row_stride, column_stride, int(features), {}};
    Part part{};
    if constexpr (may_be_quick<Element, Real>) {
        part.quick = merge_over_group(row.quick_squares(seat.lane, lanes), BLOCK);
    }
    if (!may_be_quick<Element, Real> || !(part.quick.high <= MOST_SUM)) {
        part.squares = merge_over_group(row.template squares<Real>(seat.lane, lanes), BLOCK);
    } else if (threadIdx.x == 0) {
        part.squares = {double(part.quick.high) + part.quick.low, part.quick.high ? 0 : LOWEST_EXPONENT};
    }
    if (threadIdx.x == 0) parts[blockIdx.x] = part;
}

// `parts` is null unless a row spans blocks. `first_bad_row` may be null, or starts as all ones.
template <class Element, class Real>
__global__ void __launch_bounds__(BLOCK)
encode_rows(const Element* __restrict__ rows, long long row_stride, long long column_stride,
            long long features, long long lanes, const Part* __restrict__ parts,
            Real* __restrict__ out, long long batch, long long size, double pad_re, double pad_im,
            bool normalize, bool ground_zero_rows, unsigned long long* first_bad_row,
            long long first_row) {
    const Seat seat = find_seat(lanes);
    // Threads past the last row stay for the shuffles and barriers, with an empty row.
    const bool has_row = seat.row < batch;
    const Row<Element> row{rows + (has_row ? seat.row * row_stride : 0), column_stride,
                           has_row ? int(features) : 0, make_double2(pad_re, pad_im)};

    const Part* own_parts = parts ? parts + seat.row * (lanes / BLOCK) : nullptr;
    const Norm norm = measure<Real>(row, seat.lane, lanes, size, normalize, ground_zero_rows, own_parts);
    if (!has_row) return;
    if (norm.is_bad && first_bad_row && seat.lane == 0) {
        atomicMin(first_bad_row, static_cast<unsigned long long>(first_row + seat.row));
    }
    with_amplitudes<Real>(row, norm, [&](auto amplitude) {
        store_state(out + 2 * size * seat.row, size, amplitude, seat.lane, lanes);
    });
}
