// Initialisation, devices, contexts, errors, knobs and the table of entry points.
#include "driver.h"

#include <pthread.h>

#include <cstdarg>
#include <cstdio>
#include <map>
#include <sstream>
#include <vector>

namespace gpu {
namespace {

std::recursive_mutex mutex;
bool initialised, forked;
CUctx_st contexts[MAX_DEVICES];
thread_local std::vector<CUcontext> context_stack;
thread_local Error last_error;

std::map<std::string, int64_t> read_knobs() {
    std::map<std::string, int64_t> knobs = {
        {"devices", 2}, {"capability", 90},    {"driver_version", CUDA_VERSION},
        {"polls", 2},   {"memory", 4LL << 30}, {"multiprocessors", 2},
    };
    const char *settings = getenv("TENSORN_DOUBLE");
    std::istringstream words(settings ? settings : "");
    std::string name;
    for (int64_t value; words >> name >> value;) knobs[name] = value;
    return knobs;
}

int valid(CUdevice device) {
    if (device < 0 || device >= knob("devices") || device >= MAX_DEVICES)
        fail(CUDA_ERROR_INVALID_DEVICE, "there is no device %d", device);
    return device;
}

struct ErrorText {
    CUresult code;
    const char *name, *text;
};

#define TEXT(name, text) {CUDA_ERROR_##name, "CUDA_ERROR_" #name, text}
constexpr ErrorText ERRORS[] = {
    {CUDA_SUCCESS, "CUDA_SUCCESS", "no error"},
    TEXT(INVALID_VALUE, "invalid argument"),
    TEXT(OUT_OF_MEMORY, "out of memory"),
    TEXT(NOT_INITIALIZED, "initialization error"),
    TEXT(STUB_LIBRARY, "the driver is a stub"),
    TEXT(NO_DEVICE, "no device"),
    TEXT(INVALID_DEVICE, "invalid device"),
    TEXT(INVALID_IMAGE, "invalid image"),
    TEXT(INVALID_CONTEXT, "invalid context"),
    TEXT(NO_BINARY_FOR_GPU, "no image for the device"),
    TEXT(INVALID_PTX, "invalid PTX"),
    TEXT(INVALID_HANDLE, "invalid handle"),
    TEXT(ILLEGAL_STATE, "illegal state"),
    TEXT(NOT_FOUND, "not found"),
    TEXT(NOT_READY, "not ready"),
    TEXT(ILLEGAL_ADDRESS, "illegal memory access"),
    TEXT(LAUNCH_TIMEOUT, "launch timed out"),
    TEXT(ILLEGAL_INSTRUCTION, "illegal instruction"),
    TEXT(MISALIGNED_ADDRESS, "misaligned address"),
    TEXT(LAUNCH_FAILED, "launch failure"),
    TEXT(NOT_SUPPORTED, "not supported"),
    TEXT(SYSTEM_DRIVER_MISMATCH, "driver mismatch"),
    TEXT(STREAM_CAPTURE_UNSUPPORTED, "not permitted during capture"),
    TEXT(STREAM_CAPTURE_INVALIDATED, "capture failed earlier"),
    TEXT(STREAM_CAPTURE_MERGE, "captures would merge"),
    TEXT(STREAM_CAPTURE_UNMATCHED, "capture began on another stream"),
    TEXT(STREAM_CAPTURE_UNJOINED, "capture has unjoined work"),
    TEXT(STREAM_CAPTURE_ISOLATION, "dependency on uncaptured work"),
    TEXT(STREAM_CAPTURE_IMPLICIT, "the legacy stream would depend on a capture"),
    TEXT(CAPTURED_EVENT, "the event was recorded during capture"),
    TEXT(STREAM_CAPTURE_WRONG_THREAD, "capture began on another thread"),
    TEXT(UNKNOWN, "unknown error"),
};

const ErrorText *text_of(CUresult code) {
    for (const ErrorText &error : ERRORS)
        if (error.code == code) return &error;
    return nullptr;
}

} // namespace

void fail(CUresult code, const char *format, ...) {
    char message[1024];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);
    throw Error{code, message};
}

int64_t &knob(const std::string &name) {
    static auto &knobs = *new std::map(read_knobs());
    std::lock_guard lock(mutex);
    return knobs[name];
}

std::unique_lock<std::recursive_mutex> enter() {
    if (forked) fail(CUDA_ERROR_NOT_INITIALIZED, "the parent process initialised the driver");
    if (!initialised) fail(CUDA_ERROR_NOT_INITIALIZED, "cuInit has not succeeded");
    return std::unique_lock(mutex);
}

CUresult report(const Error &error) { return (last_error = error).code; }

CUcontext valid(CUcontext context) {
    for (CUctx_st &known : contexts)
        if (context == &known) return context;
    fail(CUDA_ERROR_INVALID_CONTEXT, "%p is not a context", (void *)context);
}

void raise_fault(CUcontext context) {
    if (context->fault.code) throw context->fault;
}

CUcontext current_context() {
    if (context_stack.empty()) fail(CUDA_ERROR_INVALID_CONTEXT, "this thread has no context");
    raise_fault(context_stack.back());
    return context_stack.back();
}

int current_device() {
    auto lock = enter();
    return current_context()->device;
}

int attribute(CUdevice_attribute which) {
    const int capability = int(knob("capability"));
    const bool large = capability == 80 || capability == 90 || capability / 10 == 10;
    const int shared_kb = capability < 80 ? 64 : capability == 80 ? 163 : large ? 227 : 99;
#define ANSWER(name, value) \
    case CU_DEVICE_ATTRIBUTE_##name: return int(value)
    switch (which) {
        ANSWER(COMPUTE_CAPABILITY_MAJOR, capability / 10);
        ANSWER(COMPUTE_CAPABILITY_MINOR, capability % 10);
        ANSWER(MULTIPROCESSOR_COUNT, knob("multiprocessors"));
        ANSWER(WARP_SIZE, 32);
        ANSWER(MAX_THREADS_PER_BLOCK, 1024);
        ANSWER(MAX_THREADS_PER_MULTIPROCESSOR, capability < 80 ? 1024 : large ? 2048 : 1536);
        ANSWER(MAX_BLOCK_DIM_X, 1024);
        ANSWER(MAX_BLOCK_DIM_Y, 1024);
        ANSWER(MAX_BLOCK_DIM_Z, 64);
        ANSWER(MAX_GRID_DIM_X, INT32_MAX);
        ANSWER(MAX_GRID_DIM_Y, 65535);
        ANSWER(MAX_GRID_DIM_Z, 65535);
        ANSWER(MAX_SHARED_MEMORY_PER_BLOCK, 48 << 10);
        ANSWER(MAX_SHARED_MEMORY_PER_BLOCK_OPTIN, shared_kb << 10);
        ANSWER(MAX_SHARED_MEMORY_PER_MULTIPROCESSOR, (shared_kb + (capability >= 80)) << 10);
        ANSWER(MAX_REGISTERS_PER_BLOCK, 65536);
        ANSWER(L2_CACHE_SIZE, 4 << 20);
        ANSWER(UNIFIED_ADDRESSING, 1);
        ANSWER(CAN_MAP_HOST_MEMORY, 1);
    default: fail(CUDA_ERROR_INVALID_VALUE, "the double lacks device attribute %d", which);
    }
}

} // namespace gpu

using namespace gpu;

CUresult cuInit(unsigned flags) {
    if (forked) return CUDA_ERROR_NOT_INITIALIZED;
    std::lock_guard lock(mutex);
    if (flags) return CUDA_ERROR_INVALID_VALUE;
    if (knob("init_error")) return CUresult(knob("init_error"));
    if (!knob("devices")) return CUDA_ERROR_NO_DEVICE;
    if (!initialised) pthread_atfork(nullptr, nullptr, [] { forked = true; });
    for (int i = 0; i < MAX_DEVICES; i++) contexts[i].device = i;
    initialised = true;
    return CUDA_SUCCESS;
}

CUresult cuDriverGetVersion(int *version) {
    *version = int(knob("driver_version"));
    return CUDA_SUCCESS;
}

CUresult cuGetErrorName(CUresult code, const char **name) {
    const ErrorText *error = text_of(code);
    *name = error ? error->name : nullptr;
    return error ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuGetErrorString(CUresult code, const char **text) {
    thread_local std::string detailed;
    const ErrorText *error = text_of(code);
    *text = error ? error->text : nullptr;
    if (!error) return CUDA_ERROR_INVALID_VALUE;
    if (code && code == last_error.code)
        *text = (detailed = error->text + (": " + last_error.message)).c_str();
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetCount(int *count) {
    return api([&] { *count = int(knob("devices")); });
}

CUresult cuDeviceGet(CUdevice *device, int ordinal) {
    return api([&] { *device = valid(ordinal); });
}

CUresult cuDeviceGetAttribute(int *value, CUdevice_attribute which, CUdevice device) {
    return api([&] { valid(device), *value = attribute(which); });
}

CUresult cuDeviceGetName(char *name, int size, CUdevice device) {
    return api([&] { snprintf(name, size, "Test double %d", valid(device)); });
}

CUresult cuDeviceTotalMem(size_t *size, CUdevice device) {
    return api([&] { valid(device), *size = knob("memory"); });
}

CUresult cuDevicePrimaryCtxRetain(CUcontext *context, CUdevice device) {
    return api([&] { *context = &contexts[valid(device)]; });
}

CUresult cuCtxGetCurrent(CUcontext *context) {
    return api([&] { *context = context_stack.empty() ? nullptr : context_stack.back(); });
}

CUresult cuCtxSetCurrent(CUcontext context) {
    return api([&] {
        if (context) valid(context);
        if (!context_stack.empty()) context_stack.pop_back();
        if (context) context_stack.push_back(context);
    });
}

CUresult cuCtxPushCurrent(CUcontext context) {
    return api([&] { context_stack.push_back(valid(context)); });
}

CUresult cuCtxPopCurrent(CUcontext *context) {
    return api([&] {
        if (context_stack.empty()) fail(CUDA_ERROR_INVALID_CONTEXT, "this thread has no context");
        if (context) *context = context_stack.back();
        context_stack.pop_back();
    });
}

CUresult cuCtxGetDevice(CUdevice *device) {
    return api([&] { *device = current_device(); });
}

// NVRTC asks for the driver's private cache of compiled code.
CUresult cuGetExportTable(const void **, const CUuuid *) { return CUDA_ERROR_NOT_SUPPORTED; }

CUresult cuGetProcAddress(const char *name, void **function, int version, cuuint64_t,
                          CUdriverProcAddressQueryResult *status) {
    struct Entry {
        void *function;
        int replaced = INT32_MAX; // The version from which the name has other parameters.
    };
#define ENTRY(name, ...)                     \
    {                                        \
        #name, { (void *)name, __VA_ARGS__ } \
    }
    // clang-format off
    static const std::map<std::string, Entry> entries = {
        ENTRY(cuGetProcAddress), ENTRY(cuInit), ENTRY(cuDriverGetVersion), ENTRY(cuGetErrorName),
        ENTRY(cuGetErrorString), ENTRY(cuDeviceGetCount), ENTRY(cuDeviceGet),
        ENTRY(cuDeviceGetAttribute), ENTRY(cuDeviceGetName), ENTRY(cuDeviceTotalMem),
        ENTRY(cuDevicePrimaryCtxRetain), ENTRY(cuCtxGetCurrent), ENTRY(cuCtxSetCurrent),
        ENTRY(cuCtxPushCurrent), ENTRY(cuCtxPopCurrent), ENTRY(cuCtxGetDevice, 13000),
        ENTRY(cuCtxSynchronize, 13000), ENTRY(cuMemAlloc), ENTRY(cuMemFree), ENTRY(cuMemGetInfo),
        ENTRY(cuMemHostAlloc), ENTRY(cuMemFreeHost), ENTRY(cuMemcpyAsync),
        ENTRY(cuMemcpyPeerAsync), ENTRY(cuMemsetD8Async), ENTRY(cuPointerGetAttribute),
        ENTRY(cuModuleLoadData), ENTRY(cuModuleGetFunction), ENTRY(cuFuncSetAttribute),
        ENTRY(cuLaunchKernel), ENTRY(cuStreamCreate), ENTRY(cuStreamDestroy),
        ENTRY(cuStreamGetCtx, 12050), ENTRY(cuStreamQuery), ENTRY(cuStreamSynchronize),
        ENTRY(cuStreamWaitEvent), ENTRY(cuEventCreate), ENTRY(cuEventDestroy),
        ENTRY(cuEventRecord), ENTRY(cuEventQuery), ENTRY(cuEventSynchronize),
        ENTRY(cuEventElapsedTime), ENTRY(cuStreamBeginCapture), ENTRY(cuStreamEndCapture),
        ENTRY(cuStreamIsCapturing), ENTRY(cuThreadExchangeStreamCaptureMode),
        ENTRY(cuGraphInstantiateWithFlags), ENTRY(cuGraphLaunch), ENTRY(cuGraphDestroy),
        ENTRY(cuGraphExecDestroy), ENTRY(cuModuleUnload),
    };
    // clang-format on
    const auto entry = entries.find(name);
    const bool found = entry != entries.end() && version < entry->second.replaced;
    *function = found ? entry->second.function : nullptr;
    if (status)
        *status = found ? CU_GET_PROC_ADDRESS_SUCCESS : CU_GET_PROC_ADDRESS_SYMBOL_NOT_FOUND;
    return CUDA_SUCCESS;
}

extern "C" int64_t *double_knob(const char *name) { return &knob(name); }

// Does all queued work, and gives the first fault, or "". Unlike a real device, it then recovers.
extern "C" const char *double_take_fault() {
    static std::string message;
    message.clear();
    api([] {
        for (CUctx_st &context : contexts) finish(&context);
        for (CUctx_st &context : contexts) {
            if (message.empty()) message = context.fault.message;
            context.fault = {CUDA_SUCCESS, ""};
        }
    });
    return message.c_str();
}
