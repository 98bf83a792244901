// Modules, functions and launches. An image is PTX, which nvrtc.cpp passes off as a cubin.
#include "driver.h"
#include "ptx.h"

#include <cstring>

struct CUfunc_st {
    CUcontext context;
    ptx::Kernel kernel;
    size_t most_dynamic_shared;
};

struct CUmod_st {
    CUcontext context;
    ptx::Module module;
    std::map<std::string, CUfunction> functions = {};
};

using namespace gpu;

namespace {

auto &modules = *new Handles<CUmod_st>;
auto &functions = *new Handles<CUfunc_st>;

constexpr size_t MOST_PARAMETER_BYTES = 4096;

void check_shape(const CUfunc_st &function, const ptx::Launch &launch) {
    const ptx::Kernel &kernel = function.kernel;
    const auto within = [&](const char *what, uint64_t value, uint64_t least, uint64_t most) {
        if (value < least || value > most)
            fail(CUDA_ERROR_INVALID_VALUE, "%s: %s is %lu, outside %lu to %lu", kernel.name.c_str(),
                 what, value, least, most);
    };
    for (int axis = 0; axis < 3; axis++) {
        const auto limit = [&](int x) { return attribute(CUdevice_attribute(x + axis)); };
        within("a side of the grid", launch.grid[axis], 1,
               limit(CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_X));
        within("a side of the block", launch.block[axis], 1,
               limit(CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_X));
    }
    within("the block's size", launch.threads(), 1, kernel.most_threads);
    within("dynamic shared memory", launch.dynamic_shared, 0, function.most_dynamic_shared);
    within("the parameters' size", kernel.parameter_bytes, 0, MOST_PARAMETER_BYTES);
}

std::vector<std::byte> packed(const ptx::Kernel &kernel, void **arguments, void **extra) {
    std::vector<std::byte> bytes(kernel.parameter_bytes);
    if (extra) {
        void *buffer = nullptr;
        size_t size = 0;
        for (; *extra != CU_LAUNCH_PARAM_END; extra += 2)
            if (*extra == CU_LAUNCH_PARAM_BUFFER_POINTER)
                buffer = extra[1];
            else
                size = *(size_t *)extra[1];
        if (arguments || size != bytes.size())
            fail(CUDA_ERROR_INVALID_VALUE, "%s takes %zu bytes of parameters, and got %zu",
                 kernel.name.c_str(), bytes.size(), size);
        memcpy(bytes.data(), buffer, size);
        return bytes;
    }
    if (!arguments && !bytes.empty()) fail(CUDA_ERROR_INVALID_VALUE, "the parameters are missing");
    for (const ptx::Variable &parameter : kernel.parameters)
        memcpy(&bytes[parameter.address - ptx::PARAMETERS], *arguments++, parameter.size);
    return bytes;
}

} // namespace

CUresult cuModuleLoadData(CUmodule *module, const void *image) {
    return api([&] {
        CUcontext context = current_context();
        if (strncmp((const char *)image, "//", 2))
            fail(CUDA_ERROR_INVALID_IMAGE, "the image is not from the double's NVRTC");
        ptx::Module parsed = ptx::parse((const char *)image, context);
        const int capability = int(knob("capability"));
        if (parsed.target / 10 != capability / 10 || parsed.target > capability)
            fail(CUDA_ERROR_NO_BINARY_FOR_GPU, "a cubin for sm_%d on sm_%d", parsed.target,
                 capability);
        *module = modules.add({context, std::move(parsed)});
        ++knob("modules");
    });
}

CUresult cuModuleUnload(CUmodule module) {
    return api([&] {
        finish(modules(module)->context);
        for (auto &[name, function] : module->functions)
            if (function) functions.remove(function);
        modules.remove(module);
    });
}

CUresult cuModuleGetFunction(CUfunction *function, CUmodule module, const char *name) {
    return api([&] {
        CUfunction &known = modules(module)->functions[name];
        if (!known) {
            ptx::Kernel kernel = ptx::decode(module->module, name);
            const size_t most = attribute(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK);
            if (kernel.static_shared > most)
                fail(CUDA_ERROR_INVALID_PTX, "%s has too much static shared memory", name);
            const size_t left = most - kernel.static_shared;
            known = functions.add({module->context, std::move(kernel), left});
        }
        *function = known;
    });
}

CUresult cuFuncSetAttribute(CUfunction function, CUfunction_attribute which, int value) {
    return api([&] {
        const int most = attribute(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN) -
                         int(functions(function)->kernel.static_shared);
        if (which == CU_FUNC_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT) return;
        if (which != CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES || value < 0 || value > most)
            fail(CUDA_ERROR_INVALID_VALUE, "function attribute %d cannot be %d", which, value);
        function->most_dynamic_shared = value;
    });
}

CUresult cuLaunchKernel(CUfunction function, unsigned grid_x, unsigned grid_y, unsigned grid_z,
                        unsigned block_x, unsigned block_y, unsigned block_z, unsigned shared,
                        CUstream stream, void **arguments, void **extra) {
    return api([&] {
        if (functions(function)->context != current_context())
            fail(CUDA_ERROR_INVALID_HANDLE, "%s was loaded on device %d, not on device %d",
                 function->kernel.name.c_str(), function->context->device, current_device());
        ptx::Launch launch = {{grid_x, grid_y, grid_z}, {block_x, block_y, block_z}, shared, {}};
        check_shape(*function, launch);
        launch.parameters = packed(function->kernel, arguments, extra);
        enqueue(stream, [function, launch] { ptx::run(functions(function)->kernel, launch); });
        ++knob("launches");
    });
}
