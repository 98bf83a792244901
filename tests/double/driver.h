// The state of the driver, and the frame of its entry points.
#pragma once

#include "double.h"

#include <memory>
#include <mutex>
#include <set>

struct CUctx_st {
    int device = 0;
    size_t allocated = 0;
    gpu::Error fault{CUDA_SUCCESS, ""}; // Sticky, as on a real device.
};

namespace gpu {

constexpr int MAX_DEVICES = 8;

// Holds the driver's one lock. Throws before cuInit, and in a forked child.
std::unique_lock<std::recursive_mutex> enter();
CUresult report(const Error &error);

template <class Body> CUresult api(Body body) {
    try {
        auto lock = enter();
        body();
        return CUDA_SUCCESS;
    } catch (const Error &error) {
        return report(error);
    }
}

CUcontext current_context(); // Throws if there is none, or if it has faulted.
CUcontext valid(CUcontext context);
void raise_fault(CUcontext context);
int attribute(CUdevice_attribute which);

// The live objects of one kind, so that a stale or foreign handle is an error and not a crash.
template <class T> class Handles {
  public:
    T *add(T value) { return *live.insert(new T(std::move(value))).first; }
    T *operator()(T *handle) const {
        if (!live.count(handle)) fail(CUDA_ERROR_INVALID_HANDLE, "%p is not live", (void *)handle);
        return handle;
    }
    void remove(T *handle) {
        live.erase((*this)(handle));
        delete handle;
    }
    std::set<T *> live;
};

struct Allocation {
    uint64_t address;
    size_t size;
    std::byte *host;
    CUcontext context;
    bool pinned;
};

uint64_t allocate(CUcontext context, size_t size);
const Allocation *allocation_at(uint64_t address);
// As host_range, but the whole allocation. `access` words the error.
const Allocation &reachable(uint64_t address, size_t size, const char *access);

extern CUcontext running; // The context whose work is being done.
void finish(CUstream stream);
void finish(CUcontext context);
bool is_capturing(CUstream stream);
void forbid_during_capture(const char *call); // Unless the capture's mode allows unsafe calls.

} // namespace gpu
