// Evaluating the formulas of backends/formulas.py. A block takes one row at a time, and its threads
// share the nodes of each level. `registers` has a row of node_count + 1 for each block.

constexpr int BLOCK = 128;  // _MOST_THREADS in formulas.py.

enum { PLAIN, SIN, COS, EXP, LOG, POWER, ASIN, ATAN, TANH, SIGMOID, SIGN, READ };

struct Node {
    long long function;
    int first, stop;
    double exponent;
};

struct Product {
    int left, right;
    double weight;
};

__device__ inline double apply(const Node& node, double x) {
    switch (node.function) {
        case SIN: return sin(x);
        case COS: return cos(x);
        case EXP: return exp(x);
        case LOG: return log(x);
        case POWER: return pow(x, node.exponent);
        case ASIN: return asin(x);
        case ATAN: return atan(x);
        case TANH: return tanh(x);
        case SIGMOID: return 1 / (1 + exp(-x));
        case SIGN: return x > 0 ? 1 : x < 0 ? -1 : x;
        default: return x;
    }
}

// A row's first `width` results go to `out`, and the other `part_width` to `parts`.
template <class Real>
__global__ void __launch_bounds__(BLOCK)
evaluate(const Node* nodes, const Product* products, const int* levels, const int* results,
         long long level_count, long long rows, const Real* source0, const Real* source1,
         const Real* source2, const Real* source3, long long width1, long long width3, Real* out,
         long long width, double* parts, long long part_width, double* registers) {
    double* own = registers + blockIdx.x * (levels[level_count] + 1ll);
    if (threadIdx.x == 0) own[0] = 1;
    for (long long row = blockIdx.x; row < rows; row += gridDim.x) {
        for (int level = 0; level < level_count; ++level) {
            __syncthreads();
            for (int n = levels[level] + threadIdx.x; n < levels[level + 1]; n += blockDim.x) {
                const Node node = nodes[n];
                double sum = 0;
                for (int p = node.first; p < node.stop; ++p) {
                    sum += products[p].weight * own[products[p].left] * own[products[p].right];
                }
                own[n + 1] = node.function < READ        ? apply(node, sum)
                             : node.function == READ     ? source0[node.first]
                             : node.function == READ + 1 ? source1[row * width1 + node.first]
                             : node.function == READ + 2 ? source2[node.first]
                                                         : source3[row * width3 + node.first];
            }
        }
        __syncthreads();
        for (int n = threadIdx.x; n < width + part_width; n += blockDim.x) {
            if (n < width) out[row * width + n] = own[results[n]];
            else parts[row * part_width + n - width] = own[results[n]];
        }
    }
}
