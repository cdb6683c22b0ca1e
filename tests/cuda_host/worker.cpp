// Serves launches on stdin and stdout until stdin closes; worker.py is the other end. Any fault
// ends the process, with its report on stderr.
//
// Blocks run one at a time in a random order, and their threads are fibers. A random warp runs,
// its lanes in a random order, until all of them wait at a block barrier or have returned. That
// is the widest gap between warps that CUDA allows, so a missing barrier reads stale memory.
#include <dlfcn.h>
#include <sanitizer/asan_interface.h>
#include <sys/mman.h>
#include <ucontext.h>
#include <unistd.h>

#include <algorithm>
#include <cstdarg>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <map>
#include <numeric>
#include <random>
#include <set>
#include <string>
#include <vector>

#include "scheduler.h"

uint3 threadIdx, blockIdx, blockDim, gridDim;
host::Counts host::counts;

namespace {

constexpr int MOST_THREADS = 1024;
constexpr size_t STACK_BYTES = 256 << 10, GUARD_BYTES = 64 << 10;
constexpr size_t MOST_STATIC_SHARED = 48 << 10;
constexpr int POISON = 0xff;  // NaN as a float or a double, -1 as an integer.
constexpr unsigned SECONDS_PER_LAUNCH = 120;

#if defined(__x86_64__) && !defined(PORTABLE_FIBERS)
// swapcontext makes a system call at each switch; this saves only what the calling convention asks.
using Context = void*;
extern "C" void switch_context(Context* from, Context* to);
asm(R"(
    .pushsection .text
    .globl switch_context
switch_context:
    push %rbp; push %rbx; push %r12; push %r13; push %r14; push %r15
    mov %rsp, (%rdi)
    mov (%rsi), %rsp
    pop %r15; pop %r14; pop %r13; pop %r12; pop %rbx; pop %rbp
    pop %rax
    jmp *%rax
    .popsection
)");

void make_context(Context* context, char* stack, size_t bytes, void (*entry)()) {
    void** frame = reinterpret_cast<void**>(stack + bytes) - 8;
    std::fill(frame, frame + 8, nullptr);
    frame[6] = reinterpret_cast<void*>(entry);
    *context = frame;
}
#else
using Context = ucontext_t;
void switch_context(Context* from, Context* to) { swapcontext(from, to); }

void make_context(Context* context, char* stack, size_t bytes, void (*entry)()) {
    getcontext(context);
    context->uc_stack = {stack, 0, bytes};
    makecontext(context, entry, 0);
}
#endif

struct Fiber {
    Context context;
    uint3 index;
    unsigned mask;  // These three describe the exchange that it waits in.
    int source;
    uint64_t value;
};

// Sets of lanes. A live lane that is in neither set of waiters can run.
struct Warp {
    unsigned live, at_barrier, in_exchange;
};

struct SharedArray {
    void** slot;
    size_t bytes;
};

Fiber fibers[MOST_THREADS];
Warp warps[MOST_THREADS / 32];
Context scheduler;
int current, thread_count, fiber_count;
const char* barrier_file;
int barrier_line;
bool votes, outcome;

// The accesses of the running warp since its last barrier, by instruction and then by lane.
struct Accesses {
    size_t bytes;
    std::vector<uintptr_t> of_lane[32];
};
std::map<const void*, Accesses> accesses;
bool counts_conflicts;

void (*kernel)(const uint64_t*);
std::vector<uint64_t> slots;
std::minstd_rand generator;
void* dynamic_memory;
size_t dynamic_bytes, static_bytes, shared_limit;
std::vector<SharedArray> static_arrays;
FILE* replies;

void* allocate(size_t bytes, size_t alignment) {
    void* memory;
    if (posix_memalign(&memory, std::max(alignment, sizeof(void*)), bytes)) {
        host::fail("cannot allocate %zu bytes", bytes);
    }
    if (bytes == 0) __asan_poison_memory_region(memory, 8);  // ASan makes it one byte long.
    return memory;
}

void yield() { switch_context(&fibers[current].context, &scheduler); }

// A fiber outlives its thread, and runs the same thread of the next block.
void fiber_main() {
    for (;;) {
        kernel(slots.data());
        warps[current / 32].live &= ~(1u << current % 32);
        yield();
    }
}

void make_fibers() {
    for (; fiber_count < thread_count; ++fiber_count) {
        void* region = mmap(nullptr, GUARD_BYTES + STACK_BYTES, PROT_READ | PROT_WRITE,
                            MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
        if (region == MAP_FAILED) host::fail("cannot map a stack");
        mprotect(region, GUARD_BYTES, PROT_NONE);
        // Stagger the tops, or all of them fall in the same cache sets.
        make_context(&fibers[fiber_count].context, static_cast<char*>(region) + GUARD_BYTES,
                     STACK_BYTES - fiber_count % 64 * 576, fiber_main);
    }
}

// Completes each exchange that all the live lanes of its mask have reached.
void finish_exchanges(Warp& warp, Fiber* lanes) {
    for (unsigned unseen = warp.in_exchange; unseen;) {
        const unsigned mask = lanes[__builtin_ctz(unseen)].mask;
        unsigned arrived = 0;
        for (int lane = 0; lane < 32; ++lane) {
            if ((unseen >> lane & 1) && lanes[lane].mask == mask) arrived |= 1u << lane;
        }
        unseen &= ~arrived;
        if (arrived != (mask & warp.live)) continue;
        uint64_t brought[32];
        for (int lane = 0; lane < 32; ++lane) {
            brought[lane] = arrived >> lane & 1 ? lanes[lane].value : ~uint64_t{0};
        }
        for (int lane = 0; lane < 32; ++lane) {
            if (arrived >> lane & 1) lanes[lane].value = brought[lanes[lane].source];
        }
        warp.in_exchange &= ~arrived;
    }
}

// The n-th accesses of one instruction form a request, which is served 128 bytes' worth of lanes at
// a time. Among those, each further word that is wanted from one bank is a conflict.
void count_conflicts() {
    for (const auto& [instruction, made] : accesses) {
        const int together = std::min<int>(32, 128 / made.bytes);
        for (int first = 0; first < 32; first += together) {
            for (size_t n = 0;; ++n) {
                std::set<uintptr_t> words[32];
                size_t most = 0;
                for (int lane = first; lane < first + together; ++lane) {
                    if (n >= made.of_lane[lane].size()) continue;
                    const uintptr_t word = made.of_lane[lane][n] / 4;
                    words[word % 32].insert(word);
                    most = std::max(most, words[word % 32].size());
                }
                if (!most) break;
                host::counts.shared_requests += 1;
                host::counts.bank_conflicts += most - 1;
            }
        }
    }
    accesses.clear();
}

void run_warp(int number) {
    Warp& warp = warps[number];
    int order[32];
    std::iota(order, order + 32, 0);
    std::shuffle(order, order + 32, generator);
    while (const unsigned ready = warp.live & ~warp.at_barrier & ~warp.in_exchange) {
        const unsigned turn = generator() >> 8;
        for (int step = 0; step < 32; ++step) {
            const int lane = (order[step] ^ turn) & 31;
            if (!(ready >> lane & 1)) continue;
            current = number * 32 + lane;
            threadIdx = fibers[current].index;
            switch_context(&scheduler, &fibers[current].context);
        }
        finish_exchanges(warp, fibers + number * 32);
    }
    if (warp.in_exchange) {
        host::fail("deadlock: lanes %08x wait in a shuffle or __syncwarp for lanes that never come",
                   warp.in_exchange);
    }
    count_conflicts();
}

void run_block() {
    memset(dynamic_memory, POISON, dynamic_bytes);
    for (const SharedArray& array : static_arrays) memset(*array.slot, POISON, array.bytes);
    const int count = (thread_count + 31) / 32;
    int order[MOST_THREADS / 32];
    for (int number = 0; number < count; ++number) {
        warps[number] = {~0u >> (32 - std::min(thread_count - 32 * number, 32)), 0, 0};
        order[number] = number;
    }
    do {
        barrier_file = nullptr;
        outcome = votes, votes = false;
        std::shuffle(order, order + count, generator);
        for (int step = 0; step < count; ++step) {
            warps[order[step]].at_barrier = 0;
            run_warp(order[step]);
        }
    } while (barrier_file);
}

uint3 unflatten(uint64_t flat, uint3 shape) {
    return {unsigned(flat % shape.x), unsigned(flat / shape.x % shape.y),
            unsigned(flat / shape.x / shape.y)};
}

void run_grid() {
    thread_count = blockDim.x * blockDim.y * blockDim.z;
    make_fibers();
    for (int thread = 0; thread < thread_count; ++thread) {
        fibers[thread].index = unflatten(thread, blockDim);
    }
    std::vector<uint64_t> order(uint64_t{gridDim.x} * gridDim.y * gridDim.z);
    std::iota(order.begin(), order.end(), 0);
    std::shuffle(order.begin(), order.end(), generator);
    dynamic_memory = allocate(dynamic_bytes, 16);
    for (const uint64_t block : order) {
        blockIdx = unflatten(block, gridDim);
        run_block();
    }
    free(dynamic_memory);
    for (const SharedArray& array : static_arrays) {
        free(*array.slot);
        *array.slot = nullptr;
    }
    static_arrays.clear();
    static_bytes = 0;
}

void receive(void* to, size_t bytes) {
    if (fread(to, 1, bytes, stdin) != bytes) _exit(0);
}

uint64_t receive_word() {
    uint64_t word;
    receive(&word, sizeof(word));
    return word;
}

uint3 receive_shape() {
    return {unsigned(receive_word()), unsigned(receive_word()), unsigned(receive_word())};
}

// Request: the path of a kernel's library. Reply: its entry point, then its parameters.
void serve_load() {
    std::string path(receive_word(), '\0');
    receive(path.data(), path.size());
    void* library = dlopen(path.c_str(), RTLD_NOW);
    if (!library) host::fail("%s", dlerror());
    char parameters[3 * 512];
    const auto describe = reinterpret_cast<int (*)(void*)>(dlsym(library, "describe_kernel"));
    const uint64_t header[] = {reinterpret_cast<uint64_t>(dlsym(library, "call_kernel")),
                               uint64_t(describe(parameters))};
    fwrite(header, sizeof(header), 1, replies);
    fwrite(parameters, 3, header[1], replies);
}

// Request: the settings, the buffers with their contents, then the arguments.
// Reply: the contents of the writable buffers, then the counts.
void serve_launch() {
    kernel = reinterpret_cast<void (*)(const uint64_t*)>(receive_word());
    gridDim = receive_shape();
    blockDim = receive_shape();
    dynamic_bytes = receive_word();
    shared_limit = receive_word();
    generator.seed(receive_word());
    counts_conflicts = receive_word();
    host::counts = {};

    std::vector<char*> allocations, buffers;
    std::vector<std::pair<char*, size_t>> results;
    for (uint64_t left = receive_word(); left; --left) {
        const uint64_t misalignment = receive_word(), bytes = receive_word();
        const bool is_writable = receive_word();
        allocations.push_back(static_cast<char*>(allocate(misalignment + bytes, 256)));
        __asan_poison_memory_region(allocations.back(), misalignment);
        buffers.push_back(allocations.back() + misalignment);
        for (uint64_t runs = receive_word(); runs; --runs) {
            char* start = buffers.back() + receive_word();
            const uint64_t length = receive_word();
            receive(start, length);
            if (is_writable) results.emplace_back(start, length);
        }
    }
    // Each argument is a buffer's number, counted from 1, and an offset; or 0 and a value.
    slots.resize(receive_word());
    for (uint64_t& slot : slots) {
        const uint64_t buffer = receive_word();
        slot = receive_word() + (buffer ? reinterpret_cast<uint64_t>(buffers[buffer - 1]) : 0);
    }

    alarm(SECONDS_PER_LAUNCH);
    run_grid();
    alarm(0);
    fflush(stdout);
    for (const auto& [start, length] : results) fwrite(start, 1, length, replies);
    fwrite(&host::counts, sizeof(host::counts), 1, replies);
    for (char* allocation : allocations) free(allocation);
}

}  // namespace

namespace host {

void fail(const char* format, ...) {
    va_list arguments;
    va_start(arguments, format);
    vfprintf(stderr, format, arguments);
    fprintf(stderr, " (block %u,%u,%u, thread %d)\n", blockIdx.x, blockIdx.y, blockIdx.z, current);
    fflush(stdout);
    _exit(1);
}

void note_access(const void* instruction, const void* address, size_t bytes) {
    if (!counts_conflicts) return;
    accesses[instruction].bytes = bytes;
    accesses[instruction].of_lane[lane()].push_back(reinterpret_cast<uintptr_t>(address));
}

bool block_barrier(const char* file, int line, bool vote) {
    if (barrier_file && (line != barrier_line || strcmp(file, barrier_file))) {
        fail("divergent __syncthreads: threads wait at %s:%d and at %s:%d", barrier_file,
             barrier_line, file, line);
    }
    barrier_file = file;
    barrier_line = line;
    warps[current / 32].at_barrier |= 1u << lane();
    votes |= vote;
    yield();
    return outcome;
}

uint64_t warp_exchange(unsigned mask, uint64_t value, int source) {
    if (!(mask >> lane() & 1)) fail("lane %d is not in its own mask %08x", lane(), mask);
    Fiber& fiber = fibers[current];
    fiber.mask = mask;
    fiber.source = source;
    fiber.value = value;
    warps[current / 32].in_exchange |= 1u << lane();
    yield();
    return fiber.value;
}

int lane() { return current % 32; }

void* dynamic_shared() { return dynamic_memory; }

void* static_shared(void** slot, size_t bytes, size_t alignment) {
    if (*slot) return *slot;
    static_bytes += bytes;
    if (static_bytes > MOST_STATIC_SHARED || static_bytes + dynamic_bytes > shared_limit) {
        fail("too much shared memory: %zu static and %zu dynamic bytes, of %zu", static_bytes,
             dynamic_bytes, shared_limit);
    }
    static_arrays.push_back({slot, bytes});
    return *slot = memset(allocate(bytes, alignment), POISON, bytes);
}

void check_launch_bounds(int most_threads, int) {
    if (thread_count > most_threads) {
        fail("%d threads exceed __launch_bounds__(%d)", thread_count, most_threads);
    }
}

}  // namespace host

int main() {
    // A kernel's printf must not land among the replies.
    replies = fdopen(dup(STDOUT_FILENO), "w");
    dup2(STDERR_FILENO, STDOUT_FILENO);
    for (;;) {
        receive_word() ? serve_launch() : serve_load();
        fflush(replies);
    }
}
