// The 4×4 algebra of one gate of a staircase (see backends/staircases.py), in one thread's registers.
#pragma once

template <class Real> struct Four {
    Real at[4];
    __device__ Real& operator[](int index) { return at[index]; }
    __device__ Real operator[](int index) const { return at[index]; }
};
template <class Real> struct Square {
    Four<Real> row[4];
};
template <class Real> struct Gate {
    Four<Real> p, q;
};

// The sign of the product of the units a, j and b. The mask is NEGATIVE_PRODUCTS.
__device__ constexpr int sign_of(int a, int j, int b) {
    return 1 - 2 * ((0xC6A0 >> (4 * a + j) ^ 0xC6A0 >> (4 * (a ^ j) + b)) & 1);
}

// The matrix whose entries are entry(row, column).
template <class Real, class Entry>
__device__ inline Square<Real> square_of(Entry entry) {
    Square<Real> square;
#pragma unroll
    for (int index = 0; index < 16; ++index) square.row[index / 4][index % 4] = entry(index / 4, index % 4);
    return square;
}

template <class Real>
__device__ inline Real dot(const Four<Real>& x, const Four<Real>& y) {
    return x[0] * y[0] + x[1] * y[1] + x[2] * y[2] + x[3] * y[3];
}

template <class Real>
__device__ inline Four<Real> times(const Square<Real>& matrix, const Four<Real>& x) {
    return {{dot(matrix.row[0], x), dot(matrix.row[1], x), dot(matrix.row[2], x), dot(matrix.row[3], x)}};
}

template <class Real>
__device__ inline Square<Real> transposed(const Square<Real>& matrix) {
    return square_of<Real>([&](int i, int j) { return matrix.row[j][i]; });
}

// A Bᵀ.
template <class Real>
__device__ inline Square<Real> times_transposed(const Square<Real>& a, const Square<Real>& b) {
    return square_of<Real>([&](int i, int j) { return dot(a.row[i], b.row[j]); });
}

template <class Real>
__device__ inline Four<Real> normalised(const Four<Real>& x) {
    const Real scale = 1 / sqrt(dot(x, x));
    return {{x[0] * scale, x[1] * scale, x[2] * scale, x[3] * scale}};
}

template <class Real>
__device__ inline Square<Real> matrix_of(const Gate<Real>& gate) {
    return square_of<Real>([&](int i, int j) {
        Real total = 0;
#pragma unroll
        for (int a = 0; a < 4; ++a) total += sign_of(a, j, a ^ i ^ j) * gate.p[a] * gate.q[a ^ i ^ j];
        return total;
    });
}

template <class Real>
__device__ inline Gate<Real> best_gate(const Gate<Real>& gate, const Square<Real>& environment,
                                       int squarings, Real inertia) {
    const auto form = square_of<Real>([&](int a, int b) {
        Real total = 0;
#pragma unroll
        for (int j = 0; j < 4; ++j) total += sign_of(a, j, b) * environment.row[a ^ j ^ b][j];
        return total;
    });
    auto power = times_transposed(form, form);
#pragma unroll 1
    for (int round = 0; round < squarings; ++round) {
        const Real trace = power.row[0][0] + power.row[1][1] + power.row[2][2] + power.row[3][3];
        const Real scale = 1 / (trace + inertia * inertia);
        const auto scaled = square_of<Real>([&](int a, int b) { return power.row[a][b] * scale; });
        power = times_transposed(scaled, scaled);
    }
    const auto moved = [&](const Four<Real>& old, Four<Real> x) {
#pragma unroll
        for (int a = 0; a < 4; ++a) x[a] += inertia * old[a];
        return normalised(x);
    };
    const auto p = moved(gate.p, times(power, gate.p));
    return {p, moved(gate.q, times(transposed(form), p))};
}
