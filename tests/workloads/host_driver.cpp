// Stands in for libcuda: runs the kernel in kernel.cu on the host, a thread for each CUDA thread.
#include <math.h>
#include <pthread.h>
#include <string.h>

#include <thread>
#include <vector>

#define __device__
#define __global__
#define __shared__ static

static thread_local struct { unsigned x; } threadIdx, blockIdx;
static pthread_barrier_t barrier;
static void __syncthreads() { pthread_barrier_wait(&barrier); }
static void atomicAdd(float* total, float value) { *total += value; }  // blocks run in turn

#include "kernel.cu"

extern "C" {
void* last_stream;

int cuModuleLoadData(void** module, const char* image) { return memcmp(image, "\177ELF", 4) ? 200 : 0; }

int cuModuleGetFunction(void** kernel, void* module, const char* name) {
    *kernel = (void*)token_logprobs;
    return strcmp(name, "token_logprobs") ? 500 : 0;
}

int cuGetErrorString(int status, const char** reason) {
    *reason = status == 500 ? "named symbol not found" : "other";
    return 0;
}

int cuLaunchKernel(decltype(token_logprobs)* kernel, unsigned blocks, unsigned, unsigned,
                   unsigned threads, unsigned, unsigned, unsigned shared_bytes, void* stream,
                   void** args, void** extra) {
    last_stream = stream;
    pthread_barrier_init(&barrier, nullptr, threads);
    std::vector<std::thread> running;
    for (unsigned thread = 0; thread < threads; thread++) {
        running.emplace_back([=] {
            threadIdx.x = thread;
            for (blockIdx.x = 0; blockIdx.x < blocks; blockIdx.x++) {
                kernel(*(float**)args[0], *(long long**)args[1], *(float**)args[2],
                       *(long long*)args[3], *(long long*)args[4]);
                __syncthreads();
            }
        });
    }
    for (auto& thread : running) thread.join();
    return pthread_barrier_destroy(&barrier);
}
}
