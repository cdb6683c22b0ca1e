// The ROTATE and CONTROLLED steps. Backward, the staged angles are already negated.
#pragma once
#include "tile.cuh"

template <class Real>
__device__ inline void turn(Pair<Real>& a, Pair<Real>& b, Real cos, Real sin) {
    const Pair<Real> old = a;
    a = {cos * a.x - sin * b.x, cos * a.y - sin * b.y};
    b = {cos * b.x + sin * old.x, cos * b.y + sin * old.y};
}

// COUNT rotations in one trip through the registers. `controls` is 0 for ROTATE.
//
// Here the walk may reach either end of a pair (see banks.py), and bit 16 + t of the place says so.
// Seen from the other end, the angle is negated.
template <int COUNT, bool BACKWARD, class Real>
__device__ inline void rotate(const Tile<Real>& tile, const Step& step, const long long* walk,
                              int controls) {
    constexpr int CORNERS = 1 << COUNT;
    Real cos[COUNT], sin[COUNT], gradient[COUNT];
    int corners[CORNERS] = {0};
#pragma unroll
    for (int t = 0; t < COUNT; ++t) {
        cos[t] = tile.staged[t].cos, sin[t] = tile.staged[t].sin, gradient[t] = 0;
#pragma unroll
        for (int c = 0; c < 1 << t; ++c) corners[c | 1 << t] = corners[c] ^ fold(step.flip[t]);
    }
    const int items = 1 << (tile.bits - COUNT);
    const long long own = tile.lane < items ? place_at(walk, tile.lane) : 0;
    for (int first = 0; first + tile.lane < items; first += tile.lanes) {
        const long long place = own ^ place_at(walk, first);
        if (int(place >> 32) != controls) continue;
        const int origin = fold(int(place) & 0xffff);
        Pair<Real> psi[CORNERS], lambda[CORNERS];
#pragma unroll
        for (int c = 0; c < CORNERS; ++c) {
            psi[c] = tile.psi[origin ^ corners[c]];
            if constexpr (BACKWARD) lambda[c] = tile.cotangent[origin ^ corners[c]];
        }
#pragma unroll
        for (int t = 0; t < COUNT; ++t) {
            const Real sign = place >> (16 + t) & 1 ? -1 : 1, sine = sign * sin[t];
            [[maybe_unused]] Real sum = 0;
#pragma unroll
            for (int low = 0; low < CORNERS; ++low) {
                const int high = low | 1 << t;
                if (high == low) continue;
                if constexpr (BACKWARD) {
                    sum += lambda[high].x * psi[low].x;
                    sum += lambda[high].y * psi[low].y;
                    sum -= lambda[low].x * psi[high].x;
                    sum -= lambda[low].y * psi[high].y;
                    turn<Real>(lambda[low], lambda[high], cos[t], sine);
                }
                turn<Real>(psi[low], psi[high], cos[t], sine);
            }
            if constexpr (BACKWARD) gradient[t] += sign * sum;
        }
#pragma unroll
        for (int c = 0; c < CORNERS; ++c) {
            tile.psi[origin ^ corners[c]] = psi[c];
            if constexpr (BACKWARD) tile.cotangent[origin ^ corners[c]] = lambda[c];
        }
    }
#pragma unroll
    for (int t = 0; t < COUNT; ++t) {
        if (!(BACKWARD && step.has_sinks)) break;
        const Real sum = sum_over(tile.lanes, gradient[t]);
        if (tile.lane % 32 == 0) tile.partial(t) = sum;
    }
}
