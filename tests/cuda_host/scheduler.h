// What a kernel's library needs from the worker process, which defines all of it.
#pragma once
#include <stddef.h>
#include <stdint.h>

struct uint3 { unsigned x, y, z; };
extern uint3 threadIdx, blockIdx, blockDim, gridDim;

namespace host {
[[noreturn]] void fail(const char* format, ...) __attribute__((format(printf, 1, 2)));
// Of one launch. Every step of the encoder in double precision makes a double from its bits.
struct Counts {
    uint64_t doubles_made, shared_requests, bank_conflicts;
};
extern Counts counts;
void note_access(const void* instruction, const void* address, size_t bytes);
// Returns whether any thread brought true.
bool block_barrier(const char* file, int line, bool vote = false);
// Waits for the lanes in `mask`, and returns the `value` that lane `source` brought.
uint64_t warp_exchange(unsigned mask, uint64_t value, int source);
int lane();
void* dynamic_shared();
void* static_shared(void** slot, size_t bytes, size_t alignment);
void check_launch_bounds(int most_threads, int = 0);
}  // namespace host
