// Reading a row of data as the amplitudes of a state: pad(x) / |pad(x)|.
//
//     const Row<Element> row{first, column_stride, features, pad};
//     const Norm norm = measure<Real>(row, lane, lanes, size, normalize, ground_zero_rows);
//     with_amplitudes<Real>(row, norm, [&](auto amplitude) { ... amplitude(index) ... });
//
// The arithmetic is in a fixed order, and in double precision unless quick_norm.cuh can do it.
// Columns and sizes are at most 2^30 and fit an int; offsets into memory do not.
#pragma once
#include "quick_norm.cuh"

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

__device__ inline SquareSum exchanged(SquareSum mine, int distance) {
    return {__shfl_xor_sync(0xffffffffu, mine.sum, distance),
            __shfl_xor_sync(0xffffffffu, mine.exponent, distance)};
}

// Gives every thread the total of its group: `lanes` neighbours, a power of two that divides the
// block. The whole block must call it, and must be one-dimensional and at most 16 whole warps.
template <class Sum>
__device__ inline Sum merge_over_group(Sum mine, int lanes) {
    __shared__ Sum of_warp[16];
    for (int distance = 1; distance < min(lanes, 32); distance *= 2) {
        mine = merge(mine, exchanged(mine, distance));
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
    bool is_quick;  // Then only what follows is set.
    TwoFloats factor;
    float2 pad;  // Scaled.
};

// What one block has found of a row that spans several.
struct Part {
    SquareSum squares;
    TwoFloats quick;
};

template <class Element, class Real>
constexpr bool may_be_quick = fits_float<Element> && sizeof(Real) == sizeof(float);

template <class Element>
struct Row {
    const Element* first;
    long long stride;
    int features;
    double2 pad;

    __device__ TwoFloats quick_squares(int start, int step) const {
        TwoFloats sum{};
#pragma unroll 4
        for (int column = start; column < features; column += step) {
            const float2 x = narrow(first[column * stride]);
            sum = merge(sum, square(x.x));
            if constexpr (Traits<Element>::is_complex) sum = merge(sum, square(x.y));
        }
        return sum;
    }

    __device__ Norm quick_norm(TwoFloats squares, int size, bool normalize) const {
        const bool is_padded = size > features && !is_zero(pad);
        if (is_padded) {
            squares = merge(squares, split((pad.x * pad.x + pad.y * pad.y) * (size - features)));
        }
        Norm norm{};
        norm.is_quick = is_ordinary(squares);
        norm.factor = normalize ? inverse_root(squares) : TwoFloats{1, 0};
        if (is_padded) {
            const double factor = double(norm.factor.high) + norm.factor.low;
            norm.pad = make_float2(pad.x * factor, pad.y * factor);
        }
        return norm;
    }

    __device__ float2 quick_amplitude(int index, const Norm& norm) const {
        if (index >= features) return norm.pad;
        const float2 x = narrow(first[index * stride]);
        const float imag = Traits<Element>::is_complex ? scaled(x.y, norm.factor) : 0.0f;
        return make_float2(scaled(x.x, norm.factor), imag);
    }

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
                int highest = max(exponent, exponent_of(x.x));
                if constexpr (Traits<Element>::is_complex) highest = max(highest, exponent_of(x.y));
                const double shrink = power_of_two(2 * (exponent - highest));
                sum *= shrink;
                excess *= shrink;
                exponent = highest;
                x.x *= power_of_two(-exponent);
                if constexpr (Traits<Element>::is_complex) x.y *= power_of_two(-exponent);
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

    __device__ double2 amplitude(int index, const Norm& norm) const {
        const double2 x = index < features ? widen(first[index * stride]) : pad;
        const double re = norm.is_grounded && index == 0 ? 1.0 : x.x * norm.scale * norm.inverse;
        if constexpr (Traits<Element>::is_complex) {
            return make_double2(re, x.y * norm.scale * norm.inverse);
        } else {
            // Neither depends on the index, so no element pays for them.
            const double zero = 0 * norm.inverse, pad_im = pad.y * norm.scale * norm.inverse;
            return make_double2(re, index < features ? zero : pad_im);
        }
    }
};

// The whole block must call it, with `lanes` threads on each row. Where those are more than a
// block's, `parts` holds what each of the row's blocks has found. A row with no features is a spare.
template <class Real, class Element>
__device__ inline Norm measure(const Row<Element>& row, int lane, int lanes, int size,
                               bool normalize, bool ground_zero_rows, const Part* parts = nullptr) {
    const int group = min(lanes, int(blockDim.x)), count = parts ? lanes / group : 0;
    Norm norm{};
    if constexpr (may_be_quick<Element, Real>) {
        TwoFloats sum = parts ? TwoFloats{} : row.quick_squares(lane, lanes);
        for (int part = threadIdx.x; part < count; part += group) sum = merge(sum, parts[part].quick);
        norm = row.quick_norm(merge_over_group(sum, group), size, normalize);
        if (!__syncthreads_or(row.features && !norm.is_quick)) return norm;
    }
    SquareSum sum{0.0, LOWEST_EXPONENT};
    if (!parts && !norm.is_quick) sum = row.template squares<Real>(lane, lanes);
    for (int part = threadIdx.x; part < count; part += group) sum = merge(sum, parts[part].squares);
    sum = merge_over_group(sum, group);
    // A row's bits must not depend on its neighbours in the block.
    if (norm.is_quick) return norm;
    norm = row.norm(sum, size, ground_zero_rows);
    if (!normalize) norm.scale = norm.inverse = 1;
    return norm;
}

// Calls use(amplitude) once, where amplitude(index) has the members x and y.
template <class Real, class Element, class Use>
__device__ inline void with_amplitudes(const Row<Element>& row, const Norm& norm, Use use) {
    if constexpr (may_be_quick<Element, Real>) {
        if (norm.is_quick) return use([&](int index) { return row.quick_amplitude(index, norm); });
    }
    use([&](int index) { return row.amplitude(index, norm); });
}
