// The DENSE step. A thread takes an item at a time: the amplitudes that one matrix product mixes.
#pragma once
#include "tile.cuh"

template <int WIRES, class Real>
struct Dense {
    static constexpr int SIZE = 1 << WIRES;
    const Tile<Real>& tile;
    const Step& step;
    const long long* walk;
    const Pair<Real>* matrix;  // Staged row by row.
    int controls, own;         // The selectors' and the wires' bits at amplitude 0 of the block.

    __device__ Dense(const Tile<Real>& tile, const Step& step, const Term* terms,
                     const long long* walk)
        : tile(tile), step(step), walk(walk), controls(tile.selectors(step, terms)), own(0) {
        matrix = reinterpret_cast<const Pair<Real>*>(&tile.staged[0]);
        for (int t = 0; t < WIRES; ++t) {
            const Term& wire = terms[step.first + step.length + step.selectors + t];
            own |= (parity(tile.base & wire.sign) ^ wire.inverted) << t;
        }
    }

    // From an item's first amplitude to the one where the wires spell `number`, within the tile.
    __device__ int corner(int number) const {
        int flip = 0;
#pragma unroll
        for (int t = 0; t < WIRES; ++t) flip ^= (number ^ own) >> t & 1 ? step.flip[t] : 0;
        return fold(flip);
    }

    // Calls visit(origin) for every `stride`-th selected item from `first` on.
    template <class Visit>
    __device__ void for_items(int first, int stride, Visit visit) const {
        for (int item = first; item < 1 << (tile.bits - WIRES); item += stride) {
            const long long place = place_at(walk, item);
            if (int(place >> 32) == controls) visit(fold(int(place)));
        }
    }

    // Multiplies by `factor` times the matrix, or times its adjoint, which also adds the other way.
    __device__ void multiply(InShared<Pair<Real>> values, bool is_adjoint, Real factor) const {
        const int raised = fold(step.raised), across = is_adjoint ? SIZE : 1;
        const Real conjugate = is_adjoint ? -1 : 1;
        for_items(tile.lane, tile.lanes, [&](int origin) {
            const int source = origin ^ (is_adjoint ? raised : 0);
            Pair<Real> inputs[SIZE];
#pragma unroll
            for (int column = 0; column < SIZE; ++column) inputs[column] = values[source ^ corner(column)];
#pragma unroll 1
            for (int row = 0; row < SIZE; ++row) {
                const Pair<Real>* entries = matrix + row * (SIZE / across);
                Real real = 0, imag = 0;
#pragma unroll
                for (int column = 0; column < SIZE; ++column) {
                    const Real x = entries[column * across].x, y = conjugate * entries[column * across].y;
                    real += x * inputs[column].x - y * inputs[column].y;
                    imag += x * inputs[column].y + y * inputs[column].x;
                }
                Pair<Real>& target = values[source ^ raised ^ corner(row)];
                if (raised) target = {target.x + factor * real, target.y + factor * imag};
                else target = {real, imag};
            }
        });
    }

    // A warp takes a row of the matrix at a time. One thread calls emit(term, gradient).
    template <class Emit>
    __device__ void differentiate(Emit emit) const {
        const int width = min(tile.lanes, 32), member = tile.lane % width;
        for (int first = 0; first < SIZE; first += tile.warps()) {
            const int row = first + tile.lane / 32, here = corner(row) ^ fold(step.raised);
            Pair<Real> sums[SIZE] = {};
            for_items(row < SIZE ? member : 1 << tile.bits, width, [&](int origin) {
                const Pair<Real> lambda = tile.cotangent[origin ^ here];
#pragma unroll
                for (int column = 0; column < SIZE; ++column) {
                    const Pair<Real> psi = tile.psi[origin ^ corner(column)];
                    sums[column].x += lambda.x * psi.x + lambda.y * psi.y;
                    sums[column].y += lambda.y * psi.x - lambda.x * psi.y;
                }
            });
#pragma unroll
            for (int column = 0; column < SIZE; ++column) {
                const Real real = sum_over(width, sums[column].x), imag = sum_over(width, sums[column].y);
                if (member || row >= SIZE) continue;
                emit(2 * (row * SIZE + column), real);
                emit(2 * (row * SIZE + column) + 1, imag);
            }
        }
    }

    template <bool BACKWARD, class Emit>
    __device__ void apply(Emit emit) const {
        if constexpr (BACKWARD) {
            if (!step.is_restored) multiply(tile.psi, !step.raised, -1);
            __syncthreads();
            if (step.has_sinks) differentiate(emit);
            __syncthreads();
            multiply(tile.cotangent, true, 1);
        } else {
            multiply(tile.psi, false, 1);
        }
    }
};

template <bool BACKWARD, class Real, class Emit>
__device__ inline void apply_dense(const Tile<Real>& tile, const Step& step, const Term* terms,
                                   const long long* walk, Emit emit) {
    if (step.wires == 1) Dense<1, Real>(tile, step, terms, walk).template apply<BACKWARD>(emit);
    if (step.wires == 2) Dense<2, Real>(tile, step, terms, walk).template apply<BACKWARD>(emit);
    if (step.wires == 3) Dense<3, Real>(tile, step, terms, walk).template apply<BACKWARD>(emit);
    if (step.wires == 4) Dense<4, Real>(tile, step, terms, walk).template apply<BACKWARD>(emit);
}
