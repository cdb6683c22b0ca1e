// One pass of a circuit, forward or backward, interpreted from the tables of backends/plan.py.
//
// Dynamic shared memory holds, for each group in turn: the state's tile, the cotangent's tile
// (backward only), `capacity` staged terms, `capacity` partial sums for each warp of the group, and
// one more tile if the pass has a SPARSE step. That is `tile_bytes`, a multiple of 16. No sum uses
// an atomic, so results repeat bit for bit.
#include "dense.cuh"
#include "diagonals.cuh"
#include "reals.cuh"
#include "rotations.cuh"
#include "row_norm.cuh"

constexpr int MAX_THREADS = 512;  // _MAX_THREADS in circuit.py.

// What the forward pass's `source` holds.
enum { STATES, BYTES, REALS, COMPLEXES };

struct Shape {
    int num_qubits, bits, lanes, capacity, tile_bytes, slices;
    long long rows;
};

// Where the first bad row goes, if anywhere, and the number of the launch's row 0.
struct Flag {
    unsigned long long* row;
    long long first_row;
};

// One group's view of the launch.
template <class Real>
struct Unit : Tile<Real> {
    const Term* terms;
    const long long* walks;
    const Real* shared;
    const Real* own_angles;
    long long number, row;
    bool is_spare;

    __device__ Unit(const Shape& shape, bool backward) {
        extern __shared__ __align__(16) unsigned char memory[];
        this->bits = shape.bits, this->lanes = shape.lanes;
        this->lane = threadIdx.x % shape.lanes;
        const int group = threadIdx.x / shape.lanes;
        this->capacity = shape.capacity;
        const auto psi = reinterpret_cast<Pair<Real>*>(memory + group * shape.tile_bytes);
        const auto staged = reinterpret_cast<Staged<Real>*>(psi + ((1 + backward) << shape.bits));
        this->psi = psi, this->cotangent = psi + (1 << shape.bits), this->staged = staged;
        this->partials = reinterpret_cast<Real*>(staged + shape.capacity);
        number = static_cast<long long>(blockIdx.x) * (blockDim.x / shape.lanes) + group;
        is_spare = number >= shape.rows * shape.slices;
        if (is_spare) number = 0;
        row = number % shape.rows;
    }

    __device__ void seek(const Shape& shape, int round) {
        const long long* outside = walks + shape.bits + 1;
        this->base = 0;
        for (int block = number / shape.rows + round * shape.slices; block; block &= block - 1) {
            this->base |= outside[__ffs(block) - 1];
        }
    }

    // Calls visit(place in the tile, index in the state) for this thread's share of the block.
    template <class Visit>
    __device__ void for_amplitudes(Visit visit) const {
        const int own = this->base ^ place_at(walks, this->lane);
        const int size = 1 << this->bits, shift = __ffs(this->lanes) - 1;
        int index = own;
#pragma unroll 4
        for (int j = this->lane, count = 1; j < size; j += this->lanes, ++count) {
            visit(fold(j), index);
            index ^= walks[shift + __ffs(count) - 1] ^ walks[shift - 1];
        }
    }

    // Rows of `width` amplitudes; the rest are zero, as all are without a source. A spare group
    // reads nothing, since the owner of unit 0 may be overwriting it.
    __device__ void load(InShared<Pair<Real>> tile, const Pair<Real>* source, long long width) const {
        const int filled = source && !is_spare ? width : 0;
        for_amplitudes([&](int place, int index) {
            tile[place] = index < filled ? source[row * width + index] : Pair<Real>{0, 0};
        });
    }

    __device__ void store(InShared<Pair<Real>> tile, Pair<Real>* target, long long width) const {
        if (!target || is_spare) return;
        for_amplitudes([&](int place, int index) { target[row * width + index] = tile[place]; });
    }

    __device__ Real sign(const Term& term) const { return parity(this->base & term.sign) ? -1 : 1; }

    __device__ void flag(const Flag& bad) const {
        if (bad.row && !is_spare) atomicMin(bad.row, (unsigned long long)(bad.first_row + row));
    }

    // The angles of a gate step, negated to undo it; or a matrix, four reals to a staged term.
    __device__ void stage_angles(const Step& step, bool backward, const Flag& bad) const {
        for (int t = this->lane; t < step.length; t += this->lanes) {
            const Term term = terms[step.first + t];
            double turns = term.offset;
            if (term.source) turns += term.scale * (term.source == SHARED ? shared : own_angles)[term.slot];
            if (term.source == PER_SAMPLE && !isfinite(turns)) flag(bad);
            if (step.kind == DENSE || step.kind == SPARSE) {
                reinterpret_cast<Real*>(&this->staged[0])[t] = Real(turns * 6.283185307179586);
                continue;
            }
            if (step.kind != SHEAR) turns -= rint(turns);
            turns *= backward ? -sign(term) : sign(term);
            Staged<Real> staged{Real(turns * 0), 0, 0, term.local};
            if (step.kind == SHEAR) {
                staged.cos = Real(turns * 6.283185307179586);
            } else if (step.kind != PHASE) {
                sincospi(Real(2 * turns), &staged.sin, &staged.cos);
            } else if (isfinite(turns)) {
                constexpr double HALF_RANGE = Fixed<Real>(1) << (8 * sizeof(Real) - 1);
                staged.angle = Fixed<Real>(llrint(turns * HALF_RANGE)) << 1;
            }
            this->staged[t] = staged;
        }
    }

    // The cosine of an angle that is not finite is NaN, and the state then becomes so too.
    __device__ void check_angles(const Step& step) const {
        Real sum = 0;
        for (int t = 0; t < step.length; ++t) sum += this->staged[t].cos;
        if (isfinite(sum)) return;
        for (int j = this->lane; j < 1 << this->bits; j += this->lanes) this->psi[j] = {sum, sum};
    }

    template <bool BACKWARD>
    __device__ void apply_gates(const Step& step) const {
        const long long* walk = walks + step.walk;
        if (step.kind == PHASE) {
            apply_phases<BACKWARD>(*this, step, terms);
        } else if (step.kind == SHEAR) {
            apply_shear<BACKWARD>(*this, step, terms);
        } else if (step.kind != ROTATE && step.kind != CONTROLLED) {
            __trap();
        } else if (step.length == 1) {
            rotate<1, BACKWARD>(*this, step, walk, this->selectors(step, terms));
        } else if (step.length == 2) {
            rotate<2, BACKWARD>(*this, step, walk, 0);
        } else {
            rotate<3, BACKWARD>(*this, step, walk, 0);
        }
    }

    __device__ void twist(const Step& step, InShared<Pair<Real>> tile) const {
        for_amplitudes([&](int place, int index) {
            Pair<Real>& pair = tile[place];
            pair = {twisted(pair.x, 2 * index, step), twisted(pair.y, 2 * index + 1, step)};
        });
    }

    // Calls visit(real, slot) for each picked real that lies in this block.
    template <class Visit>
    __device__ void for_picks(const Step& step, InShared<Pair<Real>> tile, Visit visit) const {
        for (int t = this->lane; t < step.length; t += this->lanes) {
            const Term& term = terms[step.first + t];
            if (term.sign == this->base) visit(real_at<Real>(tile, term.local), term.output);
        }
    }

    // Words may share an output, so each output belongs to one thread, which adds them in order.
    template <class Emit>
    __device__ void emit_words(const Step& step, Emit emit) const {
        int slot = -1;
        double sum = 0;
#pragma unroll 1
        for (int t = 0; t < step.length; ++t) {
            const Term& term = terms[step.first + t];
            if ((term.output & this->lanes - 1) != this->lane) continue;
            if (slot >= 0 && slot != term.output) emit(slot, Real(sum)), sum = 0;
            slot = term.output, sum += term.scale * sign(term) * this->total(t);
        }
        if (slot >= 0) emit(slot, Real(sum));
    }

    // Shares each outcome's run of amplitudes among up to a warp of lanes. Every thread calls
    // visit(place, slot) for its amplitudes and adds up the results; one calls finish(slot, sum).
    template <class Visit, class Finish>
    __device__ void for_outcomes(const Step& step, Visit visit, Finish finish) const {
        const long long* walk = walks + step.walk;
        const int length = 1 << step.run_bits, runs = 1 << (this->bits - step.run_bits);
        const int width = min(max(this->lanes / runs, 1), 32), member = this->lane % width;
        const int at_origin = this->selectors(step, terms);
        for (int first = 0; first < runs; first += this->lanes / width) {
            const int run = first + this->lane / width;
            const long long start = run < runs ? place_at(walk, run * length) : 0;
            const int slot = step.first_output + (at_origin ^ int(start >> 32));
            Real sum = 0;
            for (int offset = member; run < runs && offset < length; offset += width) {
                sum += visit(fold(int(start ^ place_at(walk, offset))), slot);
            }
            sum = sum_over(width, sum);
            if (run < runs && member == 0) finish(slot, sum);
        }
    }
};

// The fused encoder: a row of data becomes the tile, which is the whole state.
template <class Element, class Real>
__device__ inline bool encode(const Unit<Real>& unit, const void* rows, long long row_stride,
                              long long column_stride, int features, int padded, double2 pad,
                              bool normalize) {
    const Element* first = static_cast<const Element*>(rows) + unit.row * row_stride;
    const Row<Element> row{first, column_stride, features, pad};
    const Norm norm = measure<Real>(row, unit.lane, unit.lanes, padded, normalize, false);
    with_amplitudes<Real>(row, norm, [&](auto amplitude) {
        for (int j = unit.lane; j < 1 << unit.bits; j += unit.lanes) {
            const auto value = j < padded ? amplitude(j) : decltype(amplitude(j)){0, 0};
            unit.psi[fold(j)] = {Real(value.x), Real(value.y)};
        }
    });
    return norm.is_bad;
}

// `source` is rows to encode, or states of `padded` amplitudes, or null for |0...0>; it may be
// `target`. A state of one block writes `values` (rows, outputs). A larger one adds to
// `sums` (units, outputs), which start at zero. `first_bad_row` may be null, or starts as all ones.
template <class Real>
__global__ void __launch_bounds__(MAX_THREADS)
forward_pass(const Step* steps, long long step_count, const Term* terms, const long long* walks,
             long long num_qubits, long long bits, long long lanes, long long capacity,
             long long tile_bytes, long long slices, long long rows, const Real* shared,
             const Real* per_sample, long long columns, long long outputs, const void* source,
             long long source_kind, long long row_stride, long long column_stride,
             long long features, long long padded, double pad_re, double pad_im, bool normalize,
             Pair<Real>* target, Real* values, double* sums, unsigned long long* first_bad_row,
             long long first_row) {
    const Flag bad{first_bad_row, first_row};
    const Shape shape{int(num_qubits), int(bits),   int(lanes), int(capacity),
                      int(tile_bytes), int(slices), rows};
    Unit<Real> unit(shape, false);
    unit.terms = terms, unit.walks = walks;
    unit.shared = shared, unit.own_angles = per_sample + unit.row * columns;
    const auto emit = [&](int slot, Real value) {
        if (unit.is_spare) return;
        if (sums) sums[unit.number * outputs + slot] += value;
        else values[unit.row * outputs + slot] += value;
    };
    for (int slot = unit.lane; !sums && !unit.is_spare && slot < outputs; slot += unit.lanes) {
        values[unit.row * outputs + slot] = 0;
    }

    for (int round = 0; round < (1 << (shape.num_qubits - shape.bits)) / shape.slices; ++round) {
        unit.seek(shape, round);
        if (source_kind == STATES) {
            unit.load(unit.psi, static_cast<const Pair<Real>*>(source), padded);
            if (!source && unit.base == 0 && unit.lane == 0) unit.psi[0].x = 1;
        } else {
            const auto run = [&](auto element) {
                return encode<decltype(element)>(unit, source, row_stride, column_stride, features,
                                                 padded, make_double2(pad_re, pad_im), normalize);
            };
            const bool is_bad = source_kind == BYTES   ? run((unsigned char)0)
                                : source_kind == REALS ? run(Real(0))
                                                       : run(Complex<Real>{});
            if (is_bad && unit.lane == 0) unit.flag(bad);
        }

        for (int index = 0; index < step_count; ++index) {
            const Step step = steps[index];
            if (step.kind == WORDS) {
                for (int t = unit.lane; t < step.length; t += unit.lanes) {
                    unit.staged[t] = {0, 0, 0, terms[step.first + t].local};
                }
            } else if (step.kind != MARGINAL && step.kind != PICK) {
                unit.stage_angles(step, false, bad);
            }
            __syncthreads();
            if (step.kind == WORDS) {
                apply_words<false>(unit, step);
            } else if (step.kind == MARGINAL) {
                const auto weight = [&](int place, int) {
                    const Pair<Real> psi = unit.psi[place ^ fold(step.flip[0])];
                    return psi.x * unit.psi[place].x + psi.y * unit.psi[place].y;
                };
                unit.for_outcomes(step, weight, emit);
            } else if (step.kind == CHECK) {
                unit.check_angles(step);
            } else if (step.kind == DENSE) {
                apply_dense<false>(unit, step, terms, walks + step.walk, [](int, Real) {});
            } else if (step.kind == SPARSE) {
                Sparse<Real>(unit, step, terms, walks + step.walk).multiply(unit.psi, shape.tile_bytes);
            } else if (step.kind == TWIST) {
                unit.twist(step, unit.psi);
            } else if (step.kind == PICK) {
                unit.for_picks(step, unit.psi, [&](Real& value, int slot) { emit(slot, value); });
            } else {
                unit.template apply_gates<false>(step);
            }
            __syncthreads();
            if (step.kind == WORDS) unit.emit_words(step, emit);
        }
        // Each thread stores, and next loads, only its own places of the tile.
        unit.store(unit.psi, target, 1ll << shape.num_qubits);
    }
}

// Any of the four state pointers but `source` may be null, and a target may be its source.
// `gradients` is (terms, units): by each term's angle in radians, for the terms with a sink.
template <class Real>
__global__ void __launch_bounds__(MAX_THREADS)
backward_pass(const Step* steps, long long step_count, const Term* terms, const long long* walks,
              long long num_qubits, long long bits, long long lanes, long long capacity,
              long long tile_bytes, long long slices, long long rows, const Real* shared,
              const Real* per_sample, long long columns, long long outputs,
              const Pair<Real>* source, Pair<Real>* target, const Pair<Real>* cotangent_source,
              Pair<Real>* cotangent_target, const Real* grad_values, double* gradients) {
    const Shape shape{int(num_qubits), int(bits),   int(lanes), int(capacity),
                      int(tile_bytes), int(slices), rows};
    Unit<Real> unit(shape, true);
    unit.terms = terms, unit.walks = walks;
    unit.shared = shared, unit.own_angles = per_sample + unit.row * columns;
    const Real* seeds = grad_values + unit.row * outputs;
    const long long width = 1ll << shape.num_qubits;

    for (int round = 0; round < (1 << (shape.num_qubits - shape.bits)) / shape.slices; ++round) {
        unit.seek(shape, round);
        unit.load(unit.psi, source, width);
        unit.load(unit.cotangent, cotangent_source, width);
        for (int index = 0; index < step_count; ++index) {
            const Step step = steps[index];
            if (step.kind == WORDS) {
                for (int t = unit.lane; t < step.length; t += unit.lanes) {
                    const Term term = terms[step.first + t];
                    const Real seed = Real(2 * term.scale) * unit.sign(term) * seeds[term.output];
                    unit.staged[t] = {seed, 0, 0, term.local};
                }
            } else if (step.kind != MARGINAL && step.kind != PICK) {
                unit.stage_angles(step, true, {});
            }
            const auto emit = [&](int t, Real gradient) {
                const Term& term = terms[step.first + t];
                if (term.sink == NO_TABLE || unit.is_spare) return;
                double& sum = gradients[(step.first + t) * (rows * slices) + unit.number];
                sum = (round ? sum : 0.0) + unit.sign(term) * gradient;
            };
            __syncthreads();
            if (step.kind == WORDS) {
                apply_words<true>(unit, step);
            } else if (step.kind == DENSE) {
                apply_dense<true>(unit, step, terms, walks + step.walk, emit);
            } else if (step.kind == MARGINAL) {
                const auto seed = [&](int place, int slot) {
                    const Pair<Real> psi = unit.psi[place ^ fold(step.flip[0])];
                    unit.cotangent[place].x += 2 * seeds[slot] * psi.x;
                    unit.cotangent[place].y += 2 * seeds[slot] * psi.y;
                    return Real(0);
                };
                unit.for_outcomes(step, seed, [](int, Real) {});
            } else if (step.kind == SPARSE) {
                const Sparse<Real> sparse(unit, step, terms, walks + step.walk);
                if (step.has_sinks) sparse.differentiate(emit);
                sparse.multiply(unit.cotangent, shape.tile_bytes);
            } else if (step.kind == TWIST) {
                unit.twist(step, unit.cotangent);
            } else if (step.kind == PICK) {
                unit.for_picks(step, unit.cotangent, [&](Real& value, int slot) { value += seeds[slot]; });
            } else {
                unit.template apply_gates<true>(step);
            }
            __syncthreads();
            if (!step.has_sinks || step.kind == DENSE || step.kind == SPARSE) continue;
            for (int t = unit.lane; t < step.length; t += unit.lanes) emit(t, unit.total(t));
        }
        unit.store(unit.psi, target, width);
        unit.store(unit.cotangent, cotangent_target, width);
    }
}
