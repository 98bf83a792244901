// Device and pinned memory, copies and fills.
//
// Device addresses come from a range that the host may not touch, and are never used twice.
#include "driver.h"

#include <sys/mman.h>

#include <cstring>
#include <map>
#include <vector>

namespace gpu {
namespace {

constexpr size_t ADDRESS_RANGE = size_t(1) << 41, ALIGNMENT = 256, GAP = 1 << 16;
constexpr size_t MOST_JUNK = 64 << 20; // Filling more would touch pages that a test never does.

auto &allocations = *new std::map<uint64_t, Allocation>;

size_t aligned(size_t size) { return (size + ALIGNMENT - 1) / ALIGNMENT * ALIGNMENT; }

// Junk is NaN in every float format.
std::byte *junk(size_t size) {
    void *host = aligned_alloc(ALIGNMENT, aligned(size));
    if (!host) fail(CUDA_ERROR_OUT_OF_MEMORY, "the host lacks %zu bytes", size);
    return (std::byte *)memset(host, 0xFF, std::min(size, MOST_JUNK));
}

uint64_t first_address() {
    static void *start =
        mmap(nullptr, ADDRESS_RANGE, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (start == MAP_FAILED) fail(CUDA_ERROR_OUT_OF_MEMORY, "no addresses for the devices");
    return uint64_t(start);
}

bool is_pageable(uint64_t address) {
    return address - first_address() >= ADDRESS_RANGE && !allocation_at(address);
}

const Allocation &holding(uint64_t address, size_t size, const char *access, CUresult code) {
    auto next = allocations.upper_bound(address + GAP / 2);
    if (const Allocation *exact = allocation_at(address)) {
        if (size <= exact->address + exact->size - address) return *exact;
        next = allocations.upper_bound(address);
    }
    if (next != allocations.begin()) {
        const Allocation &near = std::prev(next)->second;
        if (int64_t(address - near.address) < int64_t(near.size + GAP / 2))
            fail(code, "%s of %zu bytes is out of bounds: at offset %ld of an allocation of %zu",
                 access, size, address - near.address, near.size);
    }
    fail(code, "%s of %zu bytes is out of bounds: %#lx is %s", access, size, address,
         is_pageable(address) ? "neither device nor pinned memory" : "freed, or in no allocation");
}

std::byte *resolve(uint64_t address, size_t size, CUresult code) {
    const Allocation &allocation = holding(address, size, "a copy or fill", code);
    return allocation.host + (address - allocation.address);
}

std::byte *checked(uint64_t address, size_t size) {
    return is_pageable(address) ? (std::byte *)address
                                : resolve(address, size, CUDA_ERROR_INVALID_VALUE);
}

std::byte *still_there(uint64_t address, size_t size) {
    return resolve(address, size, CUDA_ERROR_ILLEGAL_ADDRESS);
}

bool on_device(uint64_t address) {
    const Allocation *allocation = allocation_at(address);
    return allocation && !allocation->pinned;
}

// As documented, a pageable source is staged at once, and copies to pageable memory or within
// the host are synchronous.
void copy(uint64_t to, uint64_t from, size_t size, CUstream stream) {
    current_context();
    if (!size) return;
    checked(to, size), checked(from, size);
    if (to < from + size && from < to + size)
        fail(CUDA_ERROR_INVALID_VALUE, "the two sides of a copy overlap");
    ++knob("copies");
    if (is_capturing(stream) && (is_pageable(to) || is_pageable(from)))
        fail(CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, "a captured copy needs pinned memory");
    if (!is_capturing(stream) && (is_pageable(to) || !(on_device(to) || on_device(from)))) {
        enqueue(stream, [] {});
        finish(stream);
        memcpy(checked(to, size), checked(from, size), size);
    } else if (is_pageable(from)) {
        std::vector staged((std::byte *)from, (std::byte *)from + size);
        enqueue(stream, [to, size, staged = std::move(staged)] {
            memcpy(still_there(to, size), staged.data(), size);
        });
    } else {
        enqueue(stream, [=] { memcpy(still_there(to, size), still_there(from, size), size); });
    }
}

// Freeing waits for the device, as the real driver's does.
void release(uint64_t address, bool pinned, const char *call) {
    current_context();
    forbid_during_capture(call);
    const auto found = allocations.find(address);
    if (found == allocations.end() || found->second.pinned != pinned)
        fail(CUDA_ERROR_INVALID_VALUE, "%s: %#lx does not start such an allocation", call, address);
    Allocation &allocation = found->second;
    finish(allocation.context);
    ++knob("frees");
    if (!pinned) allocation.context->allocated -= allocation.size;
    free(allocation.host);
    allocations.erase(found);
}

} // namespace

uint64_t allocate(CUcontext context, size_t size) {
    static size_t used = GAP + ALIGNMENT;
    if (aligned(size) + 2 * GAP > ADDRESS_RANGE - used)
        fail(CUDA_ERROR_OUT_OF_MEMORY, "the double has used up its addresses");
    const uint64_t address = first_address() + used;
    allocations[address] = {address, size, junk(size), context, false};
    used += aligned(size) + GAP;
    return address;
}

const Allocation *allocation_at(uint64_t address) {
    const auto next = allocations.upper_bound(address);
    if (next == allocations.begin()) return nullptr;
    const Allocation &allocation = std::prev(next)->second;
    return address - allocation.address < allocation.size ? &allocation : nullptr;
}

const Allocation &reachable(uint64_t address, size_t size, const char *access) {
    const Allocation &allocation = holding(address, size, access, CUDA_ERROR_ILLEGAL_ADDRESS);
    if (!allocation.pinned && allocation.context != running)
        fail(CUDA_ERROR_ILLEGAL_ADDRESS, "%s on device %d is to the memory of device %d", access,
             running->device, allocation.context->device);
    return allocation;
}

std::byte *host_range(const void *address, size_t size) {
    if (!size) return nullptr;
    const Allocation &allocation = reachable(uint64_t(address), size, "an access");
    return allocation.host + (uint64_t(address) - allocation.address);
}

} // namespace gpu

using namespace gpu;

CUresult cuMemAlloc(CUdeviceptr *address, size_t size) {
    return api([&] {
        CUcontext context = current_context();
        forbid_during_capture("cuMemAlloc");
        if (!size) fail(CUDA_ERROR_INVALID_VALUE, "cuMemAlloc of no bytes");
        const size_t capacity = knob("memory");
        if (size > capacity || context->allocated > capacity - size)
            fail(CUDA_ERROR_OUT_OF_MEMORY, "%zu bytes are in use", context->allocated);
        *address = allocate(context, size);
        context->allocated += size;
        ++knob("allocations");
    });
}

CUresult cuMemFree(CUdeviceptr address) {
    return api([&] { release(address, false, "cuMemFree"); });
}

CUresult cuMemGetInfo(size_t *available, size_t *total) {
    return api([&] {
        *total = knob("memory");
        *available = *total - std::min(*total, current_context()->allocated);
    });
}

CUresult cuMemHostAlloc(void **pointer, size_t size, unsigned flags) {
    return api([&] {
        CUcontext context = current_context();
        forbid_during_capture("cuMemHostAlloc");
        if (!size || flags > 7) fail(CUDA_ERROR_INVALID_VALUE, "bad size or flags");
        if (size > size_t(knob("memory"))) fail(CUDA_ERROR_OUT_OF_MEMORY, "too much to pin");
        std::byte *host = junk(size);
        allocations[uint64_t(host)] = {uint64_t(host), size, host, context, true};
        *pointer = host;
        ++knob("allocations");
    });
}

CUresult cuMemFreeHost(void *pointer) {
    return api([&] { release(uint64_t(pointer), true, "cuMemFreeHost"); });
}

CUresult cuMemcpyAsync(CUdeviceptr to, CUdeviceptr from, size_t size, CUstream stream) {
    return api([&] { copy(to, from, size, stream); });
}

CUresult cuMemcpyPeerAsync(CUdeviceptr to, CUcontext to_context, CUdeviceptr from,
                           CUcontext from_context, size_t size, CUstream stream) {
    return api([&] {
        for (auto [address, context] : {std::pair(to, to_context), {from, from_context}})
            if (size && (!on_device(address) || allocation_at(address)->context != valid(context)))
                fail(CUDA_ERROR_INVALID_VALUE, "%#llx is not memory of the context given", address);
        if (is_capturing(stream))
            fail(CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, "cuMemcpyPeerAsync cannot be captured");
        copy(to, from, size, stream);
    });
}

CUresult cuMemsetD8Async(CUdeviceptr to, unsigned char value, size_t size, CUstream stream) {
    return api([&] {
        current_context();
        if (!size) return;
        resolve(to, size, CUDA_ERROR_INVALID_VALUE);
        enqueue(stream, [=] { memset(host_range((void *)to, size), value, size); });
    });
}

CUresult cuPointerGetAttribute(void *data, CUpointer_attribute which, CUdeviceptr address) {
    return api([&] {
        const Allocation *found = allocation_at(address);
        if (!found) fail(CUDA_ERROR_INVALID_VALUE, "%#llx is unknown to the driver", address);
        const auto give = [&](auto value) { memcpy(data, &value, sizeof value); };
        switch (which) {
        case CU_POINTER_ATTRIBUTE_CONTEXT: return give(found->context);
        case CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL: return give(found->context->device);
        case CU_POINTER_ATTRIBUTE_DEVICE_POINTER: return give(address);
        case CU_POINTER_ATTRIBUTE_IS_MANAGED: return give(false);
        case CU_POINTER_ATTRIBUTE_RANGE_START_ADDR: return give(found->address);
        case CU_POINTER_ATTRIBUTE_RANGE_SIZE: return give(found->size);
        case CU_POINTER_ATTRIBUTE_MEMORY_TYPE:
            return give(found->pinned ? CU_MEMORYTYPE_HOST : CU_MEMORYTYPE_DEVICE);
        default: fail(CUDA_ERROR_INVALID_VALUE, "the double lacks pointer attribute %d", which);
        }
    });
}
