// Uniform and binomial random numbers (see backends/draws.py).
#pragma once

constexpr int LARGEST_INVERTED_MEAN = 10;
constexpr int MOST_INVERTED = 100;  // Beyond it lies only rounding.

struct Words {
    unsigned a, b, c, d;
};

// The two words of a key, and the last two words of a counter.
struct Stream {
    unsigned low, high, group, row;
};

struct Uniforms {
    double first, second;
};

__device__ inline Words philox(Words words, unsigned low, unsigned high) {
    for (int turn = 0; turn < 10; ++turn) {
        const unsigned long long first = 0xD2511F53ull * words.a, second = 0xCD9E8D57ull * words.c;
        words = {unsigned(second >> 32) ^ words.b ^ low, unsigned(second),
                 unsigned(first >> 32) ^ words.d ^ high, unsigned(first)};
        low += 0x9E3779B9u;
        high += 0xBB67AE85u;
    }
    return words;
}

// Neither is 0 or 1.
__device__ inline Uniforms uniforms(const Stream& stream, unsigned i, unsigned j) {
    const Words words = philox({i, j, stream.group, stream.row}, stream.low, stream.high);
    const auto uniform = [](unsigned long long high, unsigned low) {
        return (double(high << 20 | low >> 12) + 0.5) * 0x1p-52;
    };
    return {uniform(words.a, words.b), uniform(words.c, words.d)};
}

// log(whole!) less (whole + 1/2) log(whole + 1) - (whole + 1) + log(2 pi) / 2.
__device__ inline double stirling_rest(double whole) {
    double x = whole + 1, rest = 0;
    for (; x < 16; ++x) rest += (x + 0.5) * log1p(1 / x) - 1;
    return rest + (1.0 / 12 - (1.0 / 360 - 1.0 / 1260 / (x * x)) / (x * x)) / x;
}

// Of the chances of k and of the mode, with no difference of large numbers.
__device__ inline double log_ratio(double n, double p, double k, double mode) {
    const double gap = k - mode;
    return (n - mode + 0.5) * log1p(gap / (n - k + 1)) - (mode + 0.5) * log1p(gap / (mode + 1)) +
           gap * log((n - k + 1) * p / ((k + 1) * (1 - p))) + stirling_rest(mode) +
           stirling_rest(n - mode) - stirling_rest(k) - stirling_rest(n - k);
}

// `p` is above 0, and at most 1/2.
__device__ inline long long binomial(const Stream& stream, unsigned place, long long count,
                                     double p) {
    const double n = count;
    if (n * p < LARGEST_INVERTED_MEAN) {
        double left = uniforms(stream, place, 0).first, chance = exp(n * log1p(-p));
        int found = 0;
        while (left > chance && found < count && found < MOST_INVERTED) {
            left -= chance;
            ++found;
            chance *= (n - found + 1) / found * (p / (1 - p));
        }
        return found;
    }
    const double spread = sqrt(n * p * (1 - p)), b = 1.15 + 2.53 * spread;
    const double a = -0.0873 + 0.0248 * b + 0.01 * p;
    for (unsigned attempt = 0;; ++attempt) {
        const Uniforms drawn = uniforms(stream, place, attempt);
        const double u = drawn.first - 0.5, v = drawn.second, edge = 0.5 - fabs(u);
        const double k = floor((2 * a / edge + b) * u + n * p + 0.5);
        if (k < 0 || k > n) continue;
        if (edge >= 0.07 && v <= 0.92 - 4.2 / b) return k;
        const double height = v * (2.83 + 5.1 / b) * spread / (a / (edge * edge) + b);
        if (log(height) <= log_ratio(n, p, k, floor((n + 1) * p))) return k;
    }
}
