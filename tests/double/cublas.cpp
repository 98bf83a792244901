// cuBLASLt as its manual describes it: D = alpha op(A) op(B) + beta C + bias, column-major.
//
// It refuses the types, layouts and sizes that the manual rules out, and what it does not model.
// Where the real one may lose precision, this one does: TF32 drops bits, a split sum is joined in
// the output's type unless that is forbidden, and an alpha of 0 reads no factor. An operand that is
// less aligned than the algorithm was told is a fault.
#include <cublasLt.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <complex>
#include <cstring>
#include <vector>

#include "double.h"

struct cublasLtContext {
    int device;
};

namespace {

struct Layout {
    cudaDataType type;
    int64_t rows, cols, leading, step = 0;
    int32_t count = 1;
};

struct Operation {
    cublasComputeType_t compute;
    cudaDataType scale;
    int32_t transposed[2] = {CUBLAS_OP_N, CUBLAS_OP_N};
    uint32_t epilogue = CUBLASLT_EPILOGUE_DEFAULT;
    const void *bias = nullptr;
};

struct Preference {
    uint64_t workspace = 0;
    uint32_t reductions = CUBLASLT_REDUCTION_SCHEME_MASK, alignments[4] = {256, 256, 256, 256};
};

using Algorithm = Preference; // What was granted.
static_assert(sizeof(Algorithm) <= sizeof(cublasLtMatmulAlgo_t));

template <typename T> T &as(void *descriptor) { return *static_cast<T *>(descriptor); }

template <typename Handle, typename T> cublasStatus_t create(Handle *out, T value) {
    *out = reinterpret_cast<Handle>(new T(value));
    return CUBLAS_STATUS_SUCCESS;
}

template <typename T> cublasStatus_t destroy(void *descriptor) {
    delete static_cast<T *>(descriptor);
    return CUBLAS_STATUS_SUCCESS;
}

template <typename T> cublasStatus_t set(T &field, const void *value, size_t size) {
    if (!value || size != sizeof field) return CUBLAS_STATUS_INVALID_VALUE;
    std::memcpy(&field, value, size);
    return CUBLAS_STATUS_SUCCESS;
}

// Elements

bool is_fp8(cudaDataType type) { return type == CUDA_R_8F_E4M3 || type == CUDA_R_8F_E5M2; }
bool is_half(cudaDataType type) { return type == CUDA_R_16F || type == CUDA_R_16BF; }

int64_t size_of(cudaDataType type) {
    if (is_fp8(type) || is_half(type)) return is_fp8(type) ? 1 : 2;
    return type == CUDA_R_32F ? 4 : type == CUDA_C_64F ? 16 : 8;
}

template <typename T> T peek(const void *p) {
    T x;
    std::memcpy(&x, p, sizeof x);
    return x;
}

float decode(unsigned code, int exponent_bits, int mantissa_bits, bool has_infinity) {
    const unsigned top = (1u << exponent_bits) - 1, one = 1u << mantissa_bits;
    const unsigned exponent = code >> mantissa_bits & top, mantissa = code % one;
    const float sign = code >> (exponent_bits + mantissa_bits) ? -1 : 1;
    if (exponent == top && (has_infinity || mantissa == one - 1))
        return mantissa ? NAN : sign * INFINITY;
    return sign * std::ldexp(float(exponent ? one + mantissa : mantissa),
                             int(std::max(exponent, 1u)) - int(top / 2) - mantissa_bits);
}

unsigned encode(float x, int exponent_bits, int mantissa_bits) {
    const int top = (1 << exponent_bits) - 1, least = 1 - top / 2;
    const unsigned infinity = top << mantissa_bits, sign = std::signbit(x) << 15;
    if (!std::isfinite(x)) return sign | infinity | std::isnan(x);
    const int exponent = x == 0 ? least : std::max(std::ilogb(x), least);
    const unsigned units = std::nearbyint(std::ldexp(std::fabs(x), mantissa_bits - exponent));
    return sign | std::min(((exponent - least) << mantissa_bits) + units, infinity);
}

template <typename T> T load(const std::byte *p, cudaDataType type) {
    switch (type) {
    case CUDA_R_8F_E4M3: return decode(peek<uint8_t>(p), 4, 3, false);
    case CUDA_R_8F_E5M2: return decode(peek<uint8_t>(p), 5, 2, true);
    case CUDA_R_16F: return decode(peek<uint16_t>(p), 5, 10, true);
    case CUDA_R_16BF: return decode(peek<uint16_t>(p), 8, 7, true);
    default: return peek<T>(p);
    }
}

template <typename T> void store(std::byte *p, cudaDataType type, T x) {
    if (is_half(type)) {
        const float real = std::real(x);
        const uint16_t code = type == CUDA_R_16F ? encode(real, 5, 10) : encode(real, 8, 7);
        std::memcpy(p, &code, sizeof code);
    } else {
        std::memcpy(p, &x, sizeof x);
    }
}

// Problems

enum { A, B, C, D };

struct Problem {
    Operation operation;
    Layout layouts[4];

    Problem(void *operation, void *a, void *b, void *c, void *d)
        : operation(as<Operation>(operation)),
          layouts{as<Layout>(a), as<Layout>(b), as<Layout>(c), as<Layout>(d)} {}

    bool transposed(int i) const { return i <= B && operation.transposed[i] == CUBLAS_OP_T; }
    int64_t rows(int i) const { return transposed(i) ? layouts[i].cols : layouts[i].rows; }
    int64_t cols(int i) const { return transposed(i) ? layouts[i].rows : layouts[i].cols; }
    bool splits() const { return cols(A) >= 256; }

    bool is_consistent() const {
        for (const Layout &x : layouts)
            if (x.rows < 1 || x.cols < 1 || x.leading < x.rows || x.count != layouts[D].count)
                return false;
        return cols(A) == rows(B) && rows(A) == rows(D) && cols(B) == cols(D) &&
               rows(C) == rows(D) && cols(C) == cols(D);
    }

    bool has_types() const {
        const cudaDataType a = layouts[A].type, b = layouts[B].type, d = layouts[D].type;
        const cudaDataType scale = operation.scale;
        if (layouts[C].type != d) return false;
        const bool uniform = a == scale && b == scale && d == scale;
        const bool single = scale == CUDA_R_32F || scale == CUDA_C_32F;
        if (operation.compute == CUBLAS_COMPUTE_64F)
            return uniform && (scale == CUDA_R_64F || scale == CUDA_C_64F);
        if (operation.compute == CUBLAS_COMPUTE_32F_FAST_TF32) return uniform && single;
        if (operation.compute != CUBLAS_COMPUTE_32F) return false;
        if (uniform || scale != CUDA_R_32F) return uniform && single;
        if (is_half(a)) return a == b && (d == a || d == CUDA_R_32F);
        return is_fp8(a) && is_fp8(b) && (a == CUDA_R_8F_E4M3 || b == CUDA_R_8F_E4M3) &&
               (is_half(d) || d == CUDA_R_32F);
    }

    bool suits_fp8(const uint32_t *alignments) const {
        for (int i : {A, B, C, D}) {
            const Layout &x = layouts[i];
            if ((x.rows | x.leading | x.step) * size_of(x.type) % 16 || alignments[i] < 16)
                return false;
        }
        return transposed(A) && !transposed(B);
    }

    bool has_epilogue() const {
        if (operation.epilogue == CUBLASLT_EPILOGUE_DEFAULT) return true;
        return operation.epilogue == CUBLASLT_EPILOGUE_BIAS && !gpu::knob("cublas_refuses") &&
               (operation.scale == CUDA_R_32F || operation.scale == CUDA_R_64F) &&
               !(is_fp8(layouts[A].type) && layouts[D].type == CUDA_R_32F);
    }

    cublasStatus_t check(const uint32_t *alignments) const {
        const cudaDataType type = layouts[A].type;
        if (!is_consistent()) return CUBLAS_STATUS_INVALID_VALUE;
        if (gpu::knob("capability") < (is_fp8(type) ? 89 : type == CUDA_R_16BF ? 80 : 0))
            return CUBLAS_STATUS_ARCH_MISMATCH;
        bool possible = has_types() && has_epilogue() && gpu::knob("cublas_refuses") < 2 &&
                        (!is_fp8(type) || suits_fp8(alignments));
        for (int i : {A, B, C, D})
            possible &=
                std::max({layouts[i].rows, layouts[i].cols, layouts[i].leading}) <= INT32_MAX &&
                layouts[i].step >= 0 && alignments[i] >= size_of(layouts[i].type);
        return possible ? CUBLAS_STATUS_SUCCESS : CUBLAS_STATUS_NOT_SUPPORTED;
    }
};

struct Call : Problem {
    Algorithm algorithm;
    const void *data[4];
    void *workspace;
    std::byte alpha[16], beta[16];

    std::byte *matrix(int i, int64_t index) const {
        const Layout &x = layouts[i];
        const int64_t size = size_of(x.type), alignment = algorithm.alignments[i];
        if (uintptr_t(data[i]) % alignment ||
            (x.leading | x.step) * size % std::min(alignment, 16L))
            gpu::fail(CUDA_ERROR_MISALIGNED_ADDRESS, "cuBLASLt: %c is not aligned to %ld bytes",
                      'A' + i, long(alignment));
        return gpu::host_range(static_cast<const std::byte *>(data[i]) + index * x.step * size,
                               ((x.cols - 1) * x.leading + x.rows) * size);
    }

    // op(X), column-major and without gaps.
    template <typename T> std::vector<T> read(int i, int64_t index) const {
        const Layout &x = layouts[i];
        const std::byte *from = matrix(i, index);
        std::vector<T> values(x.rows * x.cols);
        for (int64_t col = 0; col < x.cols; col++)
            for (int64_t row = 0; row < x.rows; row++)
                values[transposed(i) ? row * x.cols + col : col * x.rows + row] =
                    load<T>(from + (col * x.leading + row) * size_of(x.type), x.type);
        if constexpr (std::is_same_v<T, float>)
            if (operation.compute == CUBLAS_COMPUTE_32F_FAST_TF32 && i <= B)
                for (float &value : values)
                    value = std::bit_cast<float>(std::bit_cast<uint32_t>(value) & 0xFFFFE000);
        return values;
    }

    template <typename T> std::vector<T> products(int64_t index) const {
        const int64_t m = rows(D), n = cols(D), k = cols(A);
        std::vector<T> sums(m * n);
        if (peek<T>(alpha) == T(0)) return sums;
        const std::vector<T> a = read<T>(A, index), b = read<T>(B, index);
        const bool rounds =
            splits() && algorithm.reductions & ~CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE;
        for (int64_t j = 0; j < n; j++)
            for (int64_t p = 0; p < k; p++) {
                for (int64_t i = 0; i < m; i++) sums[j * m + i] += a[p * m + i] * b[j * k + p];
                for (int64_t i = 0; rounds && p == k / 2 && i < m; i++) {
                    std::byte partial[sizeof(T)];
                    store(partial, layouts[D].type, sums[j * m + i]);
                    sums[j * m + i] = load<T>(partial, layouts[D].type);
                }
            }
        return sums;
    }

    template <typename T> void multiply(int64_t index) const {
        const Layout &d = layouts[D];
        const int64_t size = size_of(d.type);
        const std::vector<T> sums = products<T>(index);
        const std::vector<T> c = peek<T>(beta) == T(0) ? std::vector<T>() : read<T>(C, index);
        const bool biased = operation.epilogue == CUBLASLT_EPILOGUE_BIAS;
        const std::byte *bias = biased ? gpu::host_range(operation.bias, d.rows * size) : nullptr;
        std::byte *to = matrix(D, index);
        for (int64_t j = 0; j < d.cols; j++)
            for (int64_t i = 0; i < d.rows; i++) {
                T x = peek<T>(alpha) * sums[j * d.rows + i];
                if (!c.empty()) x += peek<T>(beta) * c[j * d.rows + i];
                if (biased) x += load<T>(bias + i * size, d.type);
                store(to + (j * d.leading + i) * size, d.type, x);
            }
    }

    void operator()() const {
        if (algorithm.workspace)
            std::memset(gpu::host_range(workspace, algorithm.workspace), 0xFF, algorithm.workspace);
        for (int64_t index = 0; index < layouts[D].count; index++) {
            switch (operation.scale) {
            case CUDA_R_32F: multiply<float>(index); break;
            case CUDA_R_64F: multiply<double>(index); break;
            case CUDA_C_32F: multiply<std::complex<float>>(index); break;
            default: multiply<std::complex<double>>(index);
            }
        }
    }
};

// Runs `body` if the handle's device is the current one.
template <typename Body> cublasStatus_t on_device(cublasLtHandle_t handle, Body body) {
    try {
        if (!handle || handle->device != gpu::current_device())
            return CUBLAS_STATUS_NOT_INITIALIZED;
        const cublasStatus_t status = body();
        gpu::knob("cublas_refusals") += status != CUBLAS_STATUS_SUCCESS;
        return status;
    } catch (const gpu::Error &) {
        return CUBLAS_STATUS_EXECUTION_FAILED;
    }
}

} // namespace

cublasStatus_t cublasLtCreate(cublasLtHandle_t *handle) {
    try {
        return create(handle, cublasLtContext{gpu::current_device()});
    } catch (const gpu::Error &) {
        return CUBLAS_STATUS_NOT_INITIALIZED;
    }
}

cublasStatus_t cublasLtMatrixLayoutCreate(cublasLtMatrixLayout_t *layout, cudaDataType type,
                                          uint64_t rows, uint64_t cols, int64_t leading) {
    return create(layout, Layout{type, int64_t(rows), int64_t(cols), leading});
}

cublasStatus_t cublasLtMatrixLayoutDestroy(cublasLtMatrixLayout_t layout) {
    return destroy<Layout>(layout);
}

cublasStatus_t cublasLtMatrixLayoutSetAttribute(cublasLtMatrixLayout_t layout,
                                                cublasLtMatrixLayoutAttribute_t attribute,
                                                const void *value, size_t size) {
    Layout &x = as<Layout>(layout);
    switch (attribute) {
    case CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT: return set(x.count, value, size);
    case CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET: return set(x.step, value, size);
    default: return CUBLAS_STATUS_INTERNAL_ERROR;
    }
}

cublasStatus_t cublasLtMatmulDescCreate(cublasLtMatmulDesc_t *operation,
                                        cublasComputeType_t compute, cudaDataType_t scale) {
    return create(operation, Operation{compute, scale});
}

cublasStatus_t cublasLtMatmulDescDestroy(cublasLtMatmulDesc_t operation) {
    return destroy<Operation>(operation);
}

cublasStatus_t cublasLtMatmulDescSetAttribute(cublasLtMatmulDesc_t operation,
                                              cublasLtMatmulDescAttributes_t attribute,
                                              const void *value, size_t size) {
    Operation &x = as<Operation>(operation);
    switch (attribute) {
    case CUBLASLT_MATMUL_DESC_TRANSA: return set(x.transposed[A], value, size);
    case CUBLASLT_MATMUL_DESC_TRANSB: return set(x.transposed[B], value, size);
    case CUBLASLT_MATMUL_DESC_EPILOGUE: return set(x.epilogue, value, size);
    case CUBLASLT_MATMUL_DESC_BIAS_POINTER: return set(x.bias, value, size);
    default: return CUBLAS_STATUS_INTERNAL_ERROR;
    }
}

cublasStatus_t cublasLtMatmulPreferenceCreate(cublasLtMatmulPreference_t *preference) {
    return create(preference, Preference{});
}

cublasStatus_t cublasLtMatmulPreferenceDestroy(cublasLtMatmulPreference_t preference) {
    return destroy<Preference>(preference);
}

cublasStatus_t cublasLtMatmulPreferenceSetAttribute(cublasLtMatmulPreference_t preference,
                                                    cublasLtMatmulPreferenceAttributes_t attribute,
                                                    const void *value, size_t size) {
    Preference &x = as<Preference>(preference);
    switch (attribute) {
    case CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES: return set(x.workspace, value, size);
    case CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK: return set(x.reductions, value, size);
    case CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES: return set(x.alignments[A], value, size);
    case CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES: return set(x.alignments[B], value, size);
    case CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES: return set(x.alignments[C], value, size);
    case CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES: return set(x.alignments[D], value, size);
    default: return CUBLAS_STATUS_INTERNAL_ERROR;
    }
}

cublasStatus_t cublasLtMatmulAlgoGetHeuristic(cublasLtHandle_t handle,
                                              cublasLtMatmulDesc_t operation,
                                              cublasLtMatrixLayout_t a, cublasLtMatrixLayout_t b,
                                              cublasLtMatrixLayout_t c, cublasLtMatrixLayout_t d,
                                              cublasLtMatmulPreference_t preference, int wanted,
                                              cublasLtMatmulHeuristicResult_t *results,
                                              int *found) {
    return on_device(handle, [&] {
        if (wanted < 1) return CUBLAS_STATUS_INVALID_VALUE;
        const Problem problem(operation, a, b, c, d);
        Algorithm algorithm = as<Preference>(preference);
        algorithm.workspace = problem.splits() ? std::min<uint64_t>(algorithm.workspace, 4096) : 0;
        *results = {.algo = {},
                    .workspaceSize = algorithm.workspace,
                    .state = problem.check(algorithm.alignments),
                    .wavesCount = 1,
                    .reserved = {}};
        std::memcpy(&results->algo, &algorithm, sizeof algorithm);
        *found = results->state == CUBLAS_STATUS_SUCCESS;
        return results->state;
    });
}

cublasStatus_t cublasLtMatmul(cublasLtHandle_t handle, cublasLtMatmulDesc_t operation,
                              const void *alpha, const void *a, cublasLtMatrixLayout_t a_layout,
                              const void *b, cublasLtMatrixLayout_t b_layout, const void *beta,
                              const void *c, cublasLtMatrixLayout_t c_layout, void *d,
                              cublasLtMatrixLayout_t d_layout, const cublasLtMatmulAlgo_t *algo,
                              void *workspace, size_t workspace_bytes, cudaStream_t stream) {
    return on_device(handle, [&] {
        Call call{Problem(operation, a_layout, b_layout, c_layout, d_layout),
                  algo ? peek<Algorithm>(algo) : Algorithm(),
                  {a, b, c, d},
                  workspace,
                  {},
                  {}};
        if (const cublasStatus_t status = call.check(call.algorithm.alignments)) return status;
        if (workspace_bytes < call.algorithm.workspace || uintptr_t(workspace) % 256)
            return CUBLAS_STATUS_INVALID_VALUE;
        std::memcpy(call.alpha, alpha, size_of(call.operation.scale));
        std::memcpy(call.beta, beta, size_of(call.operation.scale));
        gpu::enqueue(stream, call);
        ++gpu::knob("launches");
        ++gpu::knob("cublas_products");
        return CUBLAS_STATUS_SUCCESS;
    });
}
