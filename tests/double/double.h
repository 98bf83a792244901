// What the double's libraries share. libcuda.so.1 defines all of it.
#pragma once

#include <cuda.h>

#include <cstddef>
#include <cstdint>
#include <functional>
#include <string>

namespace gpu {

// A broken rule or a fault. Entry points catch it, and cuGetErrorString gives its message.
struct Error {
    CUresult code;
    std::string message;
};

[[noreturn]] __attribute__((format(printf, 2, 3))) void fail(CUresult code, const char *format,
                                                             ...);

// A setting or a counter, by its name in __init__.py.
int64_t &knob(const std::string &name);

// The device of this thread's context. Throws if there is none.
int current_device();

// Queues work on a stream of the current context, or records it if the stream is being captured,
// in which case it may run many times. An Error that the work throws is a fault of the device.
void enqueue(CUstream stream, std::function<void()> work);

// For queued work: the host memory behind a range of its device's memory, or of pinned memory.
// Throws unless the whole range lies in one live allocation.
std::byte *host_range(const void *address, size_t size);

} // namespace gpu
