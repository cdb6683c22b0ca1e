// Fitting staircases (see backends/staircases.py), with a block for each row.
//
// targets  (rows, 2**qubits)
// gates    (rows, count, 8), replaced
// stairs   (count, 4): bit, low, high, cleared
// work     (rows, 2, 2**qubits) for the state and the goal; or null, and they are in shared memory
//
// A block is whole warps. Each sum is given to all its threads, so they all find the same gates.
#include "quaternions.cuh"
#include "tile.cuh"

constexpr int BLOCK = 256;

// Where amplitude j lies. Whichever two neighbouring bits a gate takes, a warp then meets 32 banks.
__device__ inline int spread(int j) { return j ^ (j >> 5 & 1) * 21 ^ (j >> 6 & 1) * 31; }

// The amplitudes that a gate mixes, among those whose index has no bit outside `low` to `high`.
struct Fours {
    int bit, low, high;

    __device__ int count() const { return 1 << (high - low - 2); }

    __device__ int place(int number, int corner) const {
        number <<= low;
        return spread(number >> bit << (bit + 2) | corner << bit | (number & ((1 << bit) - 1)));
    }

    template <class Real>
    __device__ Four<Real> read(const Real* state, int n) const {
        return {{state[place(n, 0)], state[place(n, 1)], state[place(n, 2)], state[place(n, 3)]}};
    }
};

template <class Real>
__device__ inline void apply(const Square<Real>& matrix, Real* state, Fours fours) {
    for (int number = threadIdx.x; number < fours.count(); number += blockDim.x) {
        const auto x = times(matrix, fours.read(state, number));
#pragma unroll
        for (int corner = 0; corner < 4; ++corner) state[fours.place(number, corner)] = x[corner];
    }
    __syncthreads();
}

// `partials` has 16 places for each warp. A barrier must come before they are written again.
template <class Real>
__device__ inline Square<Real> environment_of(const Real* goal, const Real* state, Fours fours,
                                              Real* partials) {
    Square<Real> sums{};
    for (int number = threadIdx.x; number < fours.count(); number += blockDim.x) {
        const auto y = fours.read(goal, number), x = fours.read(state, number);
        sums = square_of<Real>([&](int i, int j) { return sums.row[i][j] + y[i] * x[j]; });
    }
#pragma unroll
    for (int index = 0; index < 16; ++index) {
        const Real total = sum_over(32, sums.row[index / 4][index % 4]);
        if (threadIdx.x % 32 == 0) partials[threadIdx.x / 2 + index] = total;
    }
    __syncthreads();
    sums = {};
    for (int first = 0; first < blockDim.x / 2; first += 16) {
        sums = square_of<Real>([&](int i, int j) { return sums.row[i][j] + partials[first + 4 * i + j]; });
    }
    return sums;
}

template <class Real>
__global__ void __launch_bounds__(BLOCK, 1)
fit_staircases(const Real* targets, Real* gates, const long long* stairs, Real* losses, Real* work,
               long long qubits, long long count, long long fresh, long long squarings,
               long long rounds, double inertia) {
    extern __shared__ __align__(16) unsigned char memory[];
    __shared__ Real partials[BLOCK / 2];
    const long long row = blockIdx.x, size = 1ll << qubits;
    Real* const state = work ? work + 2 * size * row : reinterpret_cast<Real*>(memory);
    Real* const goal = state + size;
    Gate<Real>* const own = reinterpret_cast<Gate<Real>*>(gates) + count * row;
    const auto gate_at = [&](int index) {
        return Gate<Real>{normalised(own[index].p), normalised(own[index].q)};
    };
    const auto cone_at = [&](int index) {
        return Fours{int(stairs[4 * index]), int(stairs[4 * index + 1]), int(stairs[4 * index + 2])};
    };

    for (int j = threadIdx.x; j < size; j += blockDim.x) {
        state[spread(j)] = targets[size * row + j];
        goal[spread(j)] = j == 0;
    }
    __syncthreads();
    for (int index = fresh ? -1 : count - 1; index >= 0; --index) {
        apply(transposed(matrix_of(gate_at(index))), goal, cone_at(index));
    }
    for (int index = 0; index < count; ++index) {
        const Fours cone = cone_at(index), all{cone.bit, 0, int(qubits)};
        auto gate = gate_at(index);
        if (!fresh) {
            apply(matrix_of(gate), goal, cone);
            gate = best_gate(gate, environment_of(goal, state, cone, partials), squarings, Real(inertia));
        } else if (index >= count - fresh) {
            const auto density = environment_of(state, state, all, partials);
            const int cleared = stairs[4 * index + 3];
            for (int round = 0; round < rounds; ++round) {
                const auto moved = times_transposed(matrix_of(gate), density);
                const auto wanted = square_of<Real>([&](int i, int j) { return i & cleared ? 0 : moved.row[i][j]; });
                gate = best_gate(gate, wanted, squarings, Real(inertia));
            }
        }
        apply(matrix_of(gate), state, all);
        if (threadIdx.x == 0) own[index] = gate;
    }

    // With amplitude 0 cleared, the trace of a pair's density matrix is the loss.
    if (threadIdx.x == 0) state[0] = 0;
    __syncthreads();
    const auto left = environment_of(state, state, Fours{0, 0, int(qubits)}, partials);
    if (threadIdx.x == 0) losses[row] = left.row[0][0] + left.row[1][1] + left.row[2][2] + left.row[3][3];
}
