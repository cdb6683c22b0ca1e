// Encoding an ordinary row of single-precision data with no double-precision arithmetic, which most
// GPUs do at 1/32 or 1/64 of the speed. Sums and the norm are pairs of floats, so little is lost.
//
// A row is ordinary if its values are 0 or of a size from 2^-40 on, and its sum of
// squares is from 2^-80 to 2^80. Then nothing overflows, and nothing that counts is flushed to zero.
#pragma once
#include "elements.cuh"

// high + low. The intrinsics keep the compiler from fusing operations whose rounding is wanted.
struct TwoFloats {
    float high, low;
};

constexpr float LEAST_VALUE = 0x1p-40f, LEAST_SUM = 0x1p-80f, MOST_SUM = 0x1p80f;

// Knuth's sum. merge(a, b) and merge(b, a) have the same bits.
__device__ inline TwoFloats merge(TwoFloats a, TwoFloats b) {
    const float sum = __fadd_rn(a.high, b.high), of_b = sum - a.high;
    const float low = ((a.high - (sum - of_b)) + (b.high - of_b)) + (a.low + b.low);
    const float high = sum + low;
    return {high, low - (high - sum)};
}

__device__ inline TwoFloats exchanged(TwoFloats mine, int distance) {
    return {__shfl_xor_sync(0xffffffffu, mine.high, distance),
            __shfl_xor_sync(0xffffffffu, mine.low, distance)};
}

__device__ inline TwoFloats split(double x) { return {float(x), float(x - float(x))}; }

// NaN for a value that is too small. The bits are compared, as a denormal would equal 0.
__device__ inline TwoFloats square(float x) {
    const bool is_tiny = (__float_as_uint(x) & 0x7fffffffu) - 1 < __float_as_uint(LEAST_VALUE) - 1;
    const float high = is_tiny ? __uint_as_float(0x7fc00000u) : __fmul_rn(x, x);
    return {high, fmaf(x, x, -high)};
}

__device__ inline bool is_ordinary(TwoFloats sum) { return sum.high >= LEAST_SUM && sum.high <= MOST_SUM; }

__device__ inline bool is_zero(double2 x) {
    return (__double_as_longlong(x.x) | __double_as_longlong(x.y)) == 0;
}

// 1 / sqrt(sum), by one step of Newton's method.
__device__ inline TwoFloats inverse_root(TwoFloats sum) {
    const float guess = rsqrtf(sum.high), squared = __fmul_rn(guess, guess);
    const float lost = fmaf(sum.high, fmaf(guess, guess, -squared), sum.low * squared);
    return {guess, 0.5f * guess * (fmaf(-sum.high, squared, 1.0f) - lost)};
}

__device__ inline float scaled(float x, TwoFloats factor) {
    return copysignf(fmaf(x, factor.high, x * factor.low), x);
}
