// Nothing but multiply-adds, in independent chains. The constants are fma.py's.
constexpr int CHAINS = 12, UNROLLED = 64;

__global__ void spin(float* totals, long long rounds, double step) {
    const float x = step;
    float chains[CHAINS], total = 0;
#pragma unroll
    for (int chain = 0; chain < CHAINS; ++chain) chains[chain] = chain;
#pragma unroll 1
    for (int round = 0; round < int(rounds); round += UNROLLED) {
#pragma unroll
        for (int index = 0; index < UNROLLED * CHAINS; ++index) {
            chains[index % CHAINS] = fmaf(x, x, chains[index % CHAINS]);
        }
    }
#pragma unroll
    for (int chain = 0; chain < CHAINS; ++chain) total += chains[chain];
    totals[blockIdx.x * blockDim.x + threadIdx.x] = total;
}
