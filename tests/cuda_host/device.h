// The part of CUDA C++ that the kernels use. It avoids the C++ library, to compile quickly.
#pragma once
#include "scheduler.h"

#define __global__
#define __device__
#define __host__
#define __forceinline__ inline
#define __noinline__
#define __align__(bytes) __attribute__((aligned(bytes)))
#define __trap() __builtin_trap()
#define __syncthreads() host::block_barrier(__FILE__, __LINE__)
#define __syncthreads_or(value) host::block_barrier(__FILE__, __LINE__, value)
constexpr int warpSize = 32;

extern "C" int printf(const char*, ...);

// With CUDA's alignments, which -fsanitize=alignment then enforces.
#define VECTOR2(name, T)                    \
    struct alignas(2 * sizeof(T)) name { T x, y; }; \
    inline name make_##name(T x, T y) { return {x, y}; }
#define VECTOR4(name, T)                          \
    struct alignas(4 * sizeof(T)) name { T x, y, z, w; }; \
    inline name make_##name(T x, T y, T z, T w) { return {x, y, z, w}; }
VECTOR2(float2, float)
VECTOR2(double2, double)
VECTOR2(int2, int)
VECTOR2(uint2, unsigned)
VECTOR2(longlong2, long long)
VECTOR4(float4, float)
VECTOR4(int4, int)
VECTOR4(uint4, unsigned)
VECTOR4(uchar4, unsigned char)

// Mathematics.
#define UNARY(name)                                               \
    inline auto name(double x) { return __builtin_##name(x); }    \
    inline auto name(float x) { return __builtin_##name##f(x); }  \
    inline auto name##f(float x) { return __builtin_##name##f(x); }
UNARY(sqrt) UNARY(fabs) UNARY(sin) UNARY(cos) UNARY(exp) UNARY(exp2) UNARY(log) UNARY(log2)
UNARY(log1p) UNARY(floor) UNARY(ceil) UNARY(rint) UNARY(trunc) UNARY(llrint)
UNARY(asin) UNARY(atan) UNARY(tanh)
inline double pow(double x, double y) { return __builtin_pow(x, y); }
#define BINARY(name)                                                             \
    inline double name(double x, double y) { return __builtin_##name(x, y); }    \
    inline float name(float x, float y) { return __builtin_##name##f(x, y); }    \
    inline float name##f(float x, float y) { return __builtin_##name##f(x, y); }
BINARY(fmin) BINARY(fmax) BINARY(fmod) BINARY(copysign) BINARY(hypot) BINARY(atan2)
inline double fma(double x, double y, double z) { return __builtin_fma(x, y, z); }
inline float fma(float x, float y, float z) { return __builtin_fmaf(x, y, z); }
inline float fmaf(float x, float y, float z) { return __builtin_fmaf(x, y, z); }
inline float __fadd_rn(float x, float y) { return x + y; }
inline float __fmul_rn(float x, float y) { return x * y; }
inline double ldexp(double x, int exponent) { return __builtin_ldexp(x, exponent); }
inline double rsqrt(double x) { return 1 / sqrt(x); }
inline float rsqrt(float x) { return 1 / sqrt(x); }
// CUDA allows it an error of 2 in the last place.
inline float rsqrtf(float x) { return (1 + 0x1.8p-23) / sqrt(double(x)); }
template <class T> bool isfinite(T x) { return __builtin_isfinite(x); }
template <class T> bool isnan(T x) { return __builtin_isnan(x); }
template <class T> bool isinf(T x) { return __builtin_isinf(x); }
template <class A, class B> auto min(A a, B b) -> decltype(a + b) { return b < a ? b : a; }
template <class A, class B> auto max(A a, B b) -> decltype(a + b) { return a < b ? b : a; }

inline void sincos(double x, double* s, double* c) { *s = sin(x), *c = cos(x); }
inline void sincos(float x, float* s, float* c) { *s = sin(x), *c = cos(x); }
inline void sincosf(float x, float* s, float* c) { sincos(x, s, c); }
// Whole quarter turns come off exactly, so that these are exact where CUDA's are.
inline void sincospi(double x, double* s, double* c) {
    x = fmod(x, 2.0);
    const double quarters = rint(2 * x);
    sincos((x - quarters / 2) * 3.14159265358979323846, s, c);
    for (int turns = isnan(x) ? 0 : int(quarters) & 3; turns > 0; --turns) {
        const double sine = *s;
        *s = *c, *c = -sine;
    }
}
inline void sincospif(float x, float* s, float* c) {
    double sine, cosine;
    sincospi(x, &sine, &cosine);
    *s = sine, *c = cosine;
}
inline void sincospi(float x, float* s, float* c) { sincospif(x, s, c); }

// Bits.
inline int __popc(unsigned x) { return __builtin_popcount(x); }
inline int __popcll(unsigned long long x) { return __builtin_popcountll(x); }
inline int __ffs(int x) { return __builtin_ffs(x); }
inline int __ffsll(long long x) { return __builtin_ffsll(x); }
inline int __clz(int x) { return x ? __builtin_clz(x) : 32; }
inline unsigned __float_as_uint(float x) { return __builtin_bit_cast(unsigned, x); }
inline int __float_as_int(float x) { return __builtin_bit_cast(int, x); }
inline float __uint_as_float(unsigned x) { return __builtin_bit_cast(float, x); }
inline float __int_as_float(int x) { return __builtin_bit_cast(float, x); }
inline long long __double_as_longlong(double x) { return __builtin_bit_cast(long long, x); }
inline double __longlong_as_double(long long x) { return __builtin_bit_cast(double, x); }
inline int __double2hiint(double x) { return int(__double_as_longlong(x) >> 32); }
inline double __hiloint2double(int high, int low) {
    ++host::counts.doubles_made;
    return __builtin_bit_cast(double, uint64_t(unsigned(high)) << 32 | unsigned(low));
}
template <class T> T __ldg(const T* address) { return *address; }

// tile.cuh's pointer into shared memory. A call's return address tells the accesses apart.
template <class T>
struct InShared {
    T* base;
    InShared(T* base = nullptr) : base(base) {}
    __attribute__((noinline)) T& operator[](long index) const {
        host::note_access(__builtin_return_address(0), base + index, sizeof(T));
        return base[index];
    }
};

// Warps. A source beyond the segment of `width` lanes is the lane itself, as in CUDA.
namespace host {
template <class T>
T shuffle(unsigned mask, T value, int source) {
    static_assert(sizeof(T) <= 8 && !__is_class(T), "CUDA shuffles only scalars");
    uint64_t bits = 0;
    __builtin_memcpy(&bits, &value, sizeof(T));
    bits = warp_exchange(mask, bits, source);
    __builtin_memcpy(&value, &bits, sizeof(T));
    return value;
}
}  // namespace host
inline void __syncwarp(unsigned mask = ~0u) { host::warp_exchange(mask, 0, host::lane()); }
template <class T> T __shfl_sync(unsigned mask, T value, int source, int width = 32) {
    return host::shuffle(mask, value, (host::lane() & -width) | (source & (width - 1)));
}
template <class T> T __shfl_xor_sync(unsigned mask, T value, int flip, int width = 32) {
    const int lane = host::lane(), source = lane ^ (flip & 31);
    return host::shuffle(mask, value, source <= (lane | (width - 1)) ? source : lane);
}
template <class T> T __shfl_down_sync(unsigned mask, T value, unsigned delta, int width = 32) {
    const int lane = host::lane(), source = lane + (delta & 31);
    return host::shuffle(mask, value, source <= (lane | (width - 1)) ? source : lane);
}
template <class T> T __shfl_up_sync(unsigned mask, T value, unsigned delta, int width = 32) {
    const int lane = host::lane(), source = lane - int(delta & 31);
    return host::shuffle(mask, value, source >= (lane & -width) ? source : lane);
}

// Atomics. A fiber is never interrupted, so plain arithmetic will do.
namespace host {
template <class T> struct Same { using Type = T; };
}
#define ATOMIC(name, result)                                                  \
    template <class T> T name(T* address, typename host::Same<T>::Type value) { \
        const T old = *address;                                               \
        *address = result;                                                    \
        return old;                                                           \
    }
ATOMIC(atomicAdd, old + value) ATOMIC(atomicExch, value)
ATOMIC(atomicMin, min(old, value)) ATOMIC(atomicMax, max(old, value))
ATOMIC(atomicAnd, old & value) ATOMIC(atomicOr, old | value) ATOMIC(atomicXor, old ^ value)
template <class T>
T atomicCAS(T* address, typename host::Same<T>::Type expected, typename host::Same<T>::Type value) {
    const T old = *address;
    if (old == expected) *address = value;
    return old;
}
inline void __threadfence() {}
inline void __threadfence_block() {}

#undef VECTOR2
#undef VECTOR4
#undef UNARY
#undef BINARY
#undef ATOMIC

// Calling a kernel with 8-byte argument slots, and describing its parameters to Python.
namespace host {
struct Parameter {
    char access;  // 'v' for a value, 'r' for a pointer to const, 'w' for any other pointer
    char kind;    // 'b'oolean, 'i'nteger, 'f'loating, or '?' for anything else
    char bytes;
};

template <class T> constexpr Parameter parameter = {'v', '?', 0};
template <> constexpr Parameter parameter<bool> = {'v', 'b', 1};
#define KIND(T, kind, Scalar) \
    template <> constexpr Parameter parameter<T> = {'v', kind, sizeof(Scalar)};
#define INTEGER(T) KIND(signed T, 'i', T) KIND(unsigned T, 'i', T)
INTEGER(char) INTEGER(short) INTEGER(int) INTEGER(long) INTEGER(long long)
KIND(float, 'f', float) KIND(double, 'f', double)
#undef INTEGER
#undef KIND
template <class T> constexpr Parameter pointee = parameter<T>;
template <> constexpr Parameter pointee<float2> = parameter<float>;
template <> constexpr Parameter pointee<float4> = parameter<float>;
template <> constexpr Parameter pointee<double2> = parameter<double>;
template <class T> constexpr Parameter parameter<T*> = {'w', pointee<T>.kind, pointee<T>.bytes};
template <class T>
constexpr Parameter parameter<const T*> = {'r', pointee<T>.kind, pointee<T>.bytes};

template <class... Types>
int describe(void (*)(Types...), Parameter* out) {
    ((*out++ = parameter<Types>), ...);
    return sizeof...(Types);
}

template <class T>
__attribute__((no_sanitize("address", "undefined"))) T unpack(const uint64_t* slot) {
    T value;
    __builtin_memcpy(&value, slot, sizeof(T));
    return value;
}

template <size_t... Index, class... Types>
void call_with(void (*kernel)(Types...), const uint64_t* slots) {
    if constexpr (sizeof...(Index) == sizeof...(Types)) {
        kernel(unpack<Types>(slots + Index)...);
    } else {
        call_with<Index..., sizeof...(Index)>(kernel, slots);
    }
}
}  // namespace host
