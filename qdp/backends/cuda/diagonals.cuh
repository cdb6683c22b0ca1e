// The PHASE, SHEAR and WORDS steps: sums of terms c_t (-1)^<local_t, j>, and sums against those
// signs.
//
// A thread takes an item at a time: the 8 amplitudes that differ in the top three bits of j. The
// terms are sorted, so those with the same top bits are neighbours, and a Walsh transform in
// registers does the rest.
#pragma once
#include "tile.cuh"

template <class Number>
__device__ inline void walsh8(Number (&values)[8]) {
#pragma unroll
    for (int bit = 1; bit < 8; bit *= 2) {
#pragma unroll
        for (int low = 0; low < 8; ++low) {
            if (low & bit) continue;
            const Number a = values[low], b = values[low | bit];
            values[low] = a + b, values[low | bit] = a - b;
        }
    }
}

// The sum of the terms, whose coefficients are `member`, at the item's 8 amplitudes.
template <class Real, class Number>
__device__ inline void expand(const Tile<Real>& tile, int count, Number Staged<Real>::*member,
                              int item, Number (&values)[8]) {
    int t = 0;
#pragma unroll
    for (int top = 0; top < 8; ++top) {
        values[top] = 0;
        for (; t < count && tile.staged[t].local >> (tile.bits - 3) == top; ++t) {
            const Number value = tile.staged[t].*member;
            values[top] += parity(item & tile.staged[t].local) ? Number(0) - value : value;
        }
    }
    walsh8(values);
}

// Add each term's signed sum of `values` to its partial. The transform goes on across the warp,
// after which one lane holds the whole warp's sum for the term. `first` is the item of lane 0.
template <class Real>
__device__ inline void project(const Tile<Real>& tile, int count, int first, Real (&values)[8]) {
    walsh8(values);
    const int width = min(tile.lanes, 32), item = first + tile.lane;
    const int lane_bits = min(width, 1 << (tile.bits - 3)) - 1;
    int t = 0;
#pragma unroll
    for (int top = 0; top < 8; ++top) {
        if (t == count || tile.staged[t].local >> (tile.bits - 3) != top) continue;
        Real value = values[top];
        for (int distance = 1; distance < width; distance *= 2) {
            const Real other = __shfl_xor_sync(WHOLE_WARP, value, distance);
            value = other + (tile.lane & distance ? -value : value);
        }
        for (; t < count && tile.staged[t].local >> (tile.bits - 3) == top; ++t) {
            const int local = tile.staged[t].local;
            if ((local & lane_bits) != tile.lane % 32) continue;
            const Real share = parity(item & local & -width) ? -value : value;
            tile.partial(t) = first ? tile.partial(t) + share : share;
        }
    }
}

template <class Real>
__device__ inline Pair<Real> times(Pair<Real> a, Real cos, Real sin) {
    return {cos * a.x - sin * a.y, cos * a.y + sin * a.x};
}

template <bool BACKWARD, class Real>
__device__ inline void apply_phases(const Tile<Real>& tile, const Step& step, const Term* terms) {
    constexpr Real HALF_TURNS = Real(1) / (Fixed<Real>(1) << (8 * sizeof(Real) - 1));
    Real poison = 0;  // Fixed point has no NaN, so this carries it.
    for (int t = 0; t < step.length; ++t) poison += tile.staged[t].cos;
    const int items = 1 << (tile.bits - 3), at_origin = tile.selectors(step, terms);
    for (int first = 0; first < items; first += tile.lanes) {
        const int item = first + tile.lane;
        Real weights[8] = {};
        if (item < items) {
            Fixed<Real> angles[8];
            expand(tile, step.length, &Staged<Real>::angle, item, angles);
#pragma unroll
            for (int top = 0; top < 8; ++top) {
                const int j = fold(item + top * items);
                if (poison == 0 && !is_selected(step, terms, at_origin, item + top * items)) continue;
                Real cos, sin;
                const auto angle = static_cast<typename Precision<Real>::SignedFixed>(angles[top]);
                sincospi(angle * HALF_TURNS + poison, &sin, &cos);
                const Pair<Real> psi = tile.psi[j];
                tile.psi[j] = times(psi, cos, sin);
                if constexpr (BACKWARD) {
                    const Pair<Real> lambda = tile.cotangent[j];
                    weights[top] = lambda.y * psi.x - lambda.x * psi.y;
                    tile.cotangent[j] = times(lambda, cos, sin);
                }
            }
        }
        if (BACKWARD && step.has_sinks) project(tile, step.length, first, weights);
    }
}

// Backward, a word O with gradient g adds 2 g O psi to the cotangent.
template <bool BACKWARD, class Real>
__device__ inline void apply_words(const Tile<Real>& tile, const Step& step) {
    const int items = 1 << (tile.bits - 3), flip = fold(step.flip[0]);
    for (int first = 0; first < items; first += tile.lanes) {
        const int item = first + tile.lane;
        Real weights[8] = {};
        if (item < items) {
            if constexpr (BACKWARD) expand(tile, step.length, &Staged<Real>::cos, item, weights);
#pragma unroll
            for (int top = 0; top < 8; ++top) {
                const int j = fold(item + top * items);
                Pair<Real> here = tile.psi[j];
                if (step.is_imaginary) here = {-here.y, here.x};
                if constexpr (BACKWARD) {
                    const Pair<Real> lambda = tile.cotangent[j ^ flip];
                    tile.cotangent[j ^ flip] = {lambda.x + weights[top] * here.x,
                                                lambda.y + weights[top] * here.y};
                } else {
                    const Pair<Real> there = tile.psi[j ^ flip];
                    weights[top] = there.x * here.x + there.y * here.y;
                }
            }
        }
        if constexpr (!BACKWARD) project(tile, step.length, first, weights);
    }
}

// No amplitude is both a source and a target. A shear is not unitary: backward, the state gets its
// inverse, since the staged angles are negated, and the cotangent gets its adjoint.
template <bool BACKWARD, class Real>
__device__ inline void apply_shear(const Tile<Real>& tile, const Step& step, const Term* terms) {
    const int items = 1 << (tile.bits - 3), flip = fold(step.flip[0]);
    const int at_origin = tile.selectors(step, terms);
    for (int first = 0; first < items; first += tile.lanes) {
        const int item = first + tile.lane;
        Real weights[8] = {};
        if (item < items) expand(tile, step.length, &Staged<Real>::cos, item, weights);
#pragma unroll
        for (int top = 0; top < 8; ++top) {
            const int j = item + top * items, here = fold(j), there = here ^ flip;
            const Real factor = weights[top];
            weights[top] = 0;
            if (item >= items || (j & step.raised)) continue;
            if (!is_selected(step, terms, at_origin, j)) continue;
            Pair<Real> psi = tile.psi[here];
            if (step.is_imaginary) psi = {-psi.y, psi.x};
            tile.psi[there].x += factor * psi.x, tile.psi[there].y += factor * psi.y;
            if constexpr (BACKWARD) {
                Pair<Real> lambda = tile.cotangent[there];
                weights[top] = lambda.x * psi.x + lambda.y * psi.y;
                if (step.is_imaginary) lambda = {lambda.y, -lambda.x};
                tile.cotangent[here].x -= factor * lambda.x;
                tile.cotangent[here].y -= factor * lambda.y;
            }
        }
        if (BACKWARD && step.has_sinks) project(tile, step.length, first, weights);
    }
}
