// Small kernels for test_cuda_host.py. The sound ones run on a GPU too, which checks the shim.

template <class T>
__global__ void shuffles(const T* in, T* out) {
    const T mine = in[threadIdx.x];
    T* results = out + 5 * threadIdx.x;
    results[0] = __shfl_xor_sync(0xffffffffu, mine, 5);
    results[1] = __shfl_down_sync(0xffffffffu, mine, 3);
    results[2] = __shfl_down_sync(0xffffffffu, mine, 3, 8);
    results[3] = __shfl_up_sync(0xffffffffu, mine, 2, 16);
    // Each half of the warp on its own.
    results[4] = __shfl_sync(threadIdx.x & 16 ? 0xffff0000u : 0x0000ffffu, mine, 7, 16);
}

// Threads past `count` return before the barrier. `out` may be `in`.
__global__ void __launch_bounds__(256, 2) reverse(const float* in, float* out, int count, int at) {
    extern __shared__ __align__(16) unsigned char memory[];
    float* tile = reinterpret_cast<float*>(memory) + at;
    if (int(threadIdx.x) >= count) return;
    tile[threadIdx.x] = in[threadIdx.x];
    __syncthreads();
    out[threadIdx.x] = tile[count - 1 - threadIdx.x];
}

template <bool WAITS>
__global__ void swap_in_warp(int* out) {
    __shared__ int tile[32];
    tile[threadIdx.x] = threadIdx.x;
    if (WAITS) __syncwarp();
    out[threadIdx.x] = tile[threadIdx.x ^ 1];
}

// `order[t]` is the number of threads that came before thread t.
__global__ void take_tickets(int* counter, int* order, double* total) {
    const int block = (blockIdx.z * gridDim.y + blockIdx.y) * gridDim.x + blockIdx.x;
    const int thread = (threadIdx.z * blockDim.y + threadIdx.y) * blockDim.x + threadIdx.x;
    order[block * blockDim.x * blockDim.y * blockDim.z + thread] = atomicAdd(counter, 1);
    if (total) atomicAdd(total, 0.5);
}

__global__ void mathematics(const double* in, double* out) {
    const double x = in[threadIdx.x];
    double* results = out + 8 * threadIdx.x;
    float sine, cosine;
    sincospi(x, results, results + 1);
    sincospif(x, &sine, &cosine);
    results[2] = sine;
    results[3] = cosine;
    results[4] = llrint(x);
    results[5] = fma(x, x, 1.0);
    results[6] = __popc(threadIdx.x);
    results[7] = __ffs(threadIdx.x);
}

__global__ void copy_at(const float* in, float* out, long long from, long long to) {
    out[to] = in[from];
}

__global__ void copy_vector(const float4* in, float4* out) { *out = *in; }

__global__ void square(float* out, int x) { *out = x * x; }

// Only the first block writes before it reads.
__global__ void read_shared(float* out, int index) {
    __shared__ float fixed[2][2];
    extern __shared__ float dynamic[];
    if (blockIdx.x == 0) fixed[0][0] = dynamic[0] = 1;
    out[2 * blockIdx.x] = fixed[index][0];
    out[2 * blockIdx.x + 1] = dynamic[0];
}

__global__ void divergent_barrier() {
    if (threadIdx.x < 32) {
        __syncthreads();
    } else {
        __syncthreads();
    }
}

__global__ void half_a_shuffle() {
    if (threadIdx.x < 16) __syncwarp();
    __syncthreads();
}
