// Reading a row of data as the amplitudes of a state: pad(x) / |pad(x)|.
//
//     const Row<Element> row{first, column_stride, features, pad};
//     SquareSum squares = row.template squares<Real>(lane, lanes);
//     squares = merge_over_group(squares, lanes);
//     const Norm norm = row.norm(squares, size, ground_zero_rows);
//     const double2 amplitude = row.amplitude(index, norm);
//
// The arithmetic is in double precision for every type, and in a fixed order. Columns and sizes
// are at most 2^30 and fit an int; offsets into memory do not.
#pragma once
#include "elements.cuh"

// A sum of squares, held as sum * 4^exponent so that no magnitude overflows or vanishes. NaN and
// infinity in the data leave `sum` not finite.
struct SquareSum {
    double sum;
    int exponent;
};

constexpr int LOWEST_EXPONENT = -1022;

// floor(log2 |x|), kept to where 2^-exponent is a normal number.
__device__ inline int exponent_of(double x) {
    return min(max(((__double2hiint(x) >> 20) & 0x7ff) - 1023, LOWEST_EXPONENT), 1022);
}

// Scaling is exact, so merge(a, b) and merge(b, a) have the same bits.
__device__ inline SquareSum merge(SquareSum a, SquareSum b) {
    const int exponent = max(a.exponent, b.exponent);
    return {a.sum * power_of_two(2 * (a.exponent - exponent)) +
                b.sum * power_of_two(2 * (b.exponent - exponent)),
            exponent};
}

// Gives every thread the total of its group: `lanes` neighbours, a power of two that divides the
// block. The whole block must call it, and must be one-dimensional and made of whole warps.
__device__ inline SquareSum merge_over_group(SquareSum mine, int lanes) {
    __shared__ SquareSum of_warp[32];
    for (int distance = 1; distance < min(lanes, 32); distance *= 2) {
        mine = merge(mine, {__shfl_xor_sync(0xffffffffu, mine.sum, distance),
                            __shfl_xor_sync(0xffffffffu, mine.exponent, distance)});
    }
    if (lanes <= 32) return mine;
    const int warp = threadIdx.x / 32, warps = lanes / 32, first = warp & -warps;
    if (threadIdx.x % 32 == 0) of_warp[warp] = mine;
    __syncthreads();
    mine = of_warp[first];
    for (int other = 1; other < warps; ++other) mine = merge(mine, of_warp[first + other]);
    __syncthreads();  // The caller may call again, which overwrites of_warp.
    return mine;
}

// 1 / |pad(x)| = scale * inverse. The product may be out of range, so apply them in that order.
struct Norm {
    double scale, inverse;  // `inverse` is NaN for a bad row, and zero for a grounded one.
    bool is_bad, is_grounded;
};

template <class Element>
struct Row {
    const Element* first;
    long long stride;
    int features;
    double2 pad;

    // The squares of columns start, start + step, ..., for a result in precision Real.
    template <class Real>
    __device__ SquareSum squares(int start, int step) const {
        constexpr bool needs_scaling = Traits<Element>::needs_scaling;
        double sum = 0, excess = 0;
        int exponent = needs_scaling ? LOWEST_EXPONENT : 0;
#pragma unroll 4
        for (int column = start; column < features; column += step) {
            double2 x = widen(first[column * stride]);
            if constexpr (needs_scaling) {
                const int highest = max(exponent, max(exponent_of(x.x), exponent_of(x.y)));
                const double shrink = power_of_two(2 * (exponent - highest));
                sum *= shrink;
                excess *= shrink;
                exponent = highest;
                x.x *= power_of_two(-exponent);
                x.y *= power_of_two(-exponent);
            }
            double square = x.x * x.x;
            if constexpr (Traits<Element>::is_complex) square += x.y * x.y;
            if constexpr (sizeof(Real) == sizeof(double)) {
                // Kahan's summation: a plain sum of a few hundred terms can be off by 1e-14.
                const double term = square - excess, total = sum + term;
                excess = (total - sum) - term;
                sum = total;
            } else {
                sum += square;
            }
        }
        // An empty sum must not set the scale for tiny padding.
        return {sum, sum == 0 ? LOWEST_EXPONENT : exponent};
    }

    // The norm of the row padded to `size`, from the squares of all its features.
    __device__ Norm norm(SquareSum squares, int size, bool ground_zero_rows) const {
        if (size > features) {
            const int exponent = max(exponent_of(pad.x), exponent_of(pad.y));
            const double re = pad.x * power_of_two(-exponent), im = pad.y * power_of_two(-exponent);
            squares = merge(squares, {(re * re + im * im) * (size - features), exponent});
        }
        const double scale = power_of_two(-squares.exponent);
        if (squares.sum == 0 && ground_zero_rows) return {scale, 0.0, false, true};
        if (squares.sum == 0 || !isfinite(squares.sum)) {
            return {scale, __hiloint2double(0x7ff80000, 0), true, false};
        }
        return {scale, rsqrt(squares.sum), false, false};
    }

    __device__ double2 amplitude(int index, Norm norm) const {
        const double2 x = index < features ? widen(first[index * stride]) : pad;
        const double re = norm.is_grounded && index == 0 ? 1.0 : x.x * norm.scale * norm.inverse;
        return make_double2(re, x.y * norm.scale * norm.inverse);
    }
};
