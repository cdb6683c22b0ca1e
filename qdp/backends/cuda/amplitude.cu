// Amplitude encoding: out[r] = pad(rows[r]) / |pad(rows[r])|.
//
// rows   (batch, features) at any strides, which count elements
// out    (batch, size) contiguous pairs of (re, im); size is a power of two, at least 2
//
// Threads are numbered along the grid, and each row has `lanes` of them, a power of two. Up to
// BLOCK lanes, encode_rows is the only launch. Beyond that a row spans lanes / BLOCK blocks, and
// sum_parts goes first to leave one SquareSum for each block in `parts`.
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

__device__ inline void store_pair(double* to, double2 a, double2 b) {
    reinterpret_cast<double2*>(to)[0] = a;
    reinterpret_cast<double2*>(to)[1] = b;
}

__device__ inline void store_pair(float* to, double2 a, double2 b) {
    // A view into a larger tensor may start at an odd amplitude.
    if (reinterpret_cast<unsigned long long>(to) % sizeof(float4) == 0) {
        *reinterpret_cast<float4*>(to) = make_float4(a.x, a.y, b.x, b.y);
    } else {
        reinterpret_cast<float2*>(to)[0] = make_float2(a.x, a.y);
        reinterpret_cast<float2*>(to)[1] = make_float2(b.x, b.y);
    }
}

template <class Element, class Real>
__global__ void __launch_bounds__(BLOCK)
sum_parts(const Element* __restrict__ rows, long long row_stride, long long column_stride,
          long long features, long long lanes, SquareSum* __restrict__ parts) {
    const Seat seat = find_seat(lanes);
    const Row<Element> row{rows + seat.row * row_stride, column_stride, int(features), {}};
    const SquareSum total = merge_over_group(row.template squares<Real>(seat.lane, lanes), BLOCK);
    if (threadIdx.x == 0) parts[blockIdx.x] = total;
}

// `parts` is null unless a row spans blocks. `first_bad_row` may be null, or starts as all ones.
template <class Element, class Real>
__global__ void __launch_bounds__(BLOCK)
encode_rows(const Element* __restrict__ rows, long long row_stride, long long column_stride,
            long long features, long long lanes, const SquareSum* __restrict__ parts,
            Real* __restrict__ out, long long batch, long long size, double pad_re, double pad_im,
            bool ground_zero_rows, unsigned long long* first_bad_row) {
    const Seat seat = find_seat(lanes);
    // Threads past the last row stay for the shuffles and barriers, with an empty row.
    const bool has_row = seat.row < batch;
    const Row<Element> row{rows + (has_row ? seat.row * row_stride : 0), column_stride,
                           has_row ? int(features) : 0, make_double2(pad_re, pad_im)};

    SquareSum squares{0.0, LOWEST_EXPONENT};
    if (parts) {
        const int count = lanes / BLOCK;
        for (int part = threadIdx.x; part < count; part += BLOCK) {
            squares = merge(squares, parts[seat.row * count + part]);
        }
    } else {
        squares = row.template squares<Real>(seat.lane, lanes);
    }
    squares = merge_over_group(squares, min(int(lanes), BLOCK));
    if (!has_row) return;

    const Norm norm = row.norm(squares, size, ground_zero_rows);
    if (norm.is_bad && first_bad_row && seat.lane == 0) {
        atomicMin(first_bad_row, static_cast<unsigned long long>(seat.row));
    }
    Real* state = out + 2 * size * seat.row;
#pragma unroll 2
    for (int index = 2 * seat.lane; index < int(size); index += 2 * int(lanes)) {
        store_pair(state + 2ll * index, row.amplitude(index, norm), row.amplitude(index + 1, norm));
    }
}
