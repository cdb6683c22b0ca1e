// The element types that kernels read, each widened exactly to a double (64-bit
// integers are rounded). elements.py maps dtypes to these names.
#pragma once

struct Half { unsigned short bits; };
struct BFloat16 { unsigned short bits; };
// Aligned only as its parts are, because that is all an array from another library promises.
template <class Part> struct Complex { Part re, im; };

// 2^exponent, for exponents up to 1023. Zero below the normal range.
__device__ inline double power_of_two(int exponent) {
    return __hiloint2double(max(exponent + 1023, 0) << 20, 0);
}

// An IEEE number with EXPONENT_BITS of exponent, given left-aligned in 32 bits. Its fields are
// moved into a double's and the bias is put right by a multiplication. A cast would not do:
// CuPy compiles with -ftz=true, under which it turns float32 denormals into zero.
template <int EXPONENT_BITS>
__device__ inline double from_ieee(unsigned bits) {
    constexpr int shift = 11 - EXPONENT_BITS;
    constexpr int bias = (1 << (EXPONENT_BITS - 1)) - 1;
    constexpr unsigned infinity = ((1u << EXPONENT_BITS) - 1) << (31 - EXPONENT_BITS);
    const unsigned magnitude = bits & 0x7fffffffu;
    unsigned high = (bits & 0x80000000u) | (magnitude >> shift);
    if (magnitude >= infinity) high |= 0x7ff00000u;
    return __hiloint2double(high, magnitude << (32 - shift)) * power_of_two(1023 - bias);
}

template <class Number>
__device__ inline double to_double(Number x) { return static_cast<double>(x); }
__device__ inline double to_double(float x) { return from_ieee<8>(__float_as_uint(x)); }
__device__ inline double to_double(BFloat16 x) { return from_ieee<8>(unsigned(x.bits) << 16); }
__device__ inline double to_double(Half x) { return from_ieee<5>(unsigned(x.bits) << 16); }

// Only for the types that a float holds exactly.
template <class Number>
__device__ inline float to_float(Number x) { return static_cast<float>(x); }
__device__ inline float to_float(BFloat16 x) { return __uint_as_float(unsigned(x.bits) << 16); }
__device__ inline float to_float(Half x) {
    const unsigned magnitude = x.bits & 0x7fffu, bias = magnitude < 0x7c00u ? 112 : 224;
    const unsigned bits = magnitude < 0x400u ? __float_as_uint(magnitude * 0x1p-24f)
                                             : (magnitude << 13) + (bias << 23);
    return __uint_as_float(bits | (x.bits & 0x8000u) << 16);
}

template <class Element> constexpr bool fits_float = sizeof(Element) <= 2;
template <> constexpr bool fits_float<float> = true;
template <class Part> constexpr bool fits_float<Complex<Part>> = fits_float<Part>;

template <class Element>
struct Traits {
    static constexpr bool is_complex = false;
    // Whether a sum of squares in double precision could overflow or vanish.
    static constexpr bool needs_scaling = false;
};
template <> struct Traits<double> {
    static constexpr bool is_complex = false;
    static constexpr bool needs_scaling = true;
};
template <class Part> struct Traits<Complex<Part>> {
    static constexpr bool is_complex = true;
    static constexpr bool needs_scaling = Traits<Part>::needs_scaling;
};

template <class Element>
__device__ inline double2 widen(Element x) {
    if constexpr (Traits<Element>::is_complex) {
        return make_double2(to_double(x.re), to_double(x.im));
    } else {
        return make_double2(to_double(x), 0.0);
    }
}

template <class Element>
__device__ inline float2 narrow(Element x) {
    if constexpr (Traits<Element>::is_complex) {
        return make_float2(to_float(x.re), to_float(x.im));
    } else {
        return make_float2(to_float(x), 0.0f);
    }
}
