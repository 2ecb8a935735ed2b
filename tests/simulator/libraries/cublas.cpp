#include <cublasLt.h>

#include <bit>

#include "tests/simulator/libraries/arrays.h"
#include "tests/simulator/machine/stream.h"

// The descriptors are the real library's. They accept anything, so the documented rules are checked here.

#define SPOOL_CUBLAS(name) SPOOL_REAL(CUBLAS_LIBRARY, name)

struct cublasLtContext {  // NOLINT(readability-identifier-naming)
  int device;
};

namespace spool::simulator {
namespace {

constexpr std::size_t kWantedWorkspaceBytes = 1024;

template <class T, class Getter, class Descriptor, class Attribute>
T get(Getter getter, Descriptor descriptor, Attribute attribute) {
  T value{};
  std::size_t written = 0;
  const cublasStatus_t status = getter(descriptor, attribute, static_cast<void*>(&value), sizeof(T), &written);
  require(status == CUBLAS_STATUS_SUCCESS, status);
  return value;
}

DType dtype_of(std::uint32_t type) {
  if (type == CUDA_R_64F) return DType::f64;
  if (type == CUDA_R_32F) return DType::f32;
  // Whether the library emulates bf16 on older chips is not documented.
  require(type == CUDA_R_16F || (type == CUDA_R_16BF && chip().architecture >= 80), CUBLAS_STATUS_NOT_SUPPORTED);
  return type == CUDA_R_16F ? DType::f16 : DType::bf16;
}

/// A batch of column-major matrices as [batch, columns, rows], after the transposition that was asked for.
Array array_of(cublasLtMatrixLayout_t layout, std::int32_t operation = CUBLAS_OP_N) {
  const auto getter = SPOOL_CUBLAS(cublasLtMatrixLayoutGetAttribute);
  if (get<std::int32_t>(getter, layout, CUBLASLT_MATRIX_LAYOUT_ORDER) != CUBLASLT_ORDER_COL)
    stop("only column-major matrices are simulated");
  Array array{nullptr,
              dtype_of(get<std::uint32_t>(getter, layout, CUBLASLT_MATRIX_LAYOUT_TYPE)),
              {get<std::int32_t>(getter, layout, CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT),
               get<std::int64_t>(getter, layout, CUBLASLT_MATRIX_LAYOUT_COLS),
               get<std::int64_t>(getter, layout, CUBLASLT_MATRIX_LAYOUT_ROWS)},
              {get<std::int64_t>(getter, layout, CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET),
               get<std::int64_t>(getter, layout, CUBLASLT_MATRIX_LAYOUT_LD), 1}};
  require(array.count() > 0 && array.strides[1] >= array.sizes[2], CUBLAS_STATUS_INVALID_VALUE);
  if (operation != CUBLAS_OP_N) {
    std::swap(array.sizes[1], array.sizes[2]);
    std::swap(array.strides[1], array.strides[2]);
  }
  return array;
}

/// `d = alpha · a · b + beta · c + bias`.
struct Matmul {
  Matmul(cublasLtMatmulDesc_t operation, const std::array<cublasLtMatrixLayout_t, 4>& layouts) {
    const auto getter = SPOOL_CUBLAS(cublasLtMatmulDescGetAttribute);
    a = array_of(layouts[0], get<std::int32_t>(getter, operation, CUBLASLT_MATMUL_DESC_TRANSA));
    b = array_of(layouts[1], get<std::int32_t>(getter, operation, CUBLASLT_MATMUL_DESC_TRANSB));
    c = array_of(layouts[2]);
    d = array_of(layouts[3]);
    const auto [batch, columns, rows] = std::array{d.sizes[0], d.sizes[1], d.sizes[2]};
    require(a.sizes == std::vector{batch, depth(), rows} && b.sizes == std::vector{batch, columns, depth()} &&
                c.sizes == d.sizes,
            CUBLAS_STATUS_INVALID_VALUE);

    const auto compute = get<std::int32_t>(getter, operation, CUBLASLT_MATMUL_DESC_COMPUTE_TYPE);
    const bool is_double = d.dtype == DType::f64;
    is_tf32 = compute == CUBLAS_COMPUTE_32F_FAST_TF32 && chip().architecture >= 80;
    require(a.dtype == d.dtype && b.dtype == d.dtype && c.dtype == d.dtype &&
                is_double == (compute == CUBLAS_COMPUTE_64F) &&
                get<std::int32_t>(getter, operation, CUBLASLT_MATMUL_DESC_SCALE_TYPE) ==
                    (is_double ? CUDA_R_64F : CUDA_R_32F),
            CUBLAS_STATUS_NOT_SUPPORTED);

    const auto epilogue = get<std::uint32_t>(getter, operation, CUBLASLT_MATMUL_DESC_EPILOGUE);
    if (epilogue == CUBLASLT_EPILOGUE_DEFAULT) return;
    if (epilogue != CUBLASLT_EPILOGUE_BIAS) stop("only the bias epilogue is simulated");
    // These are the shapes that callers of the real library have found to fail.
    require(rows > 1 && depth() > 1 && !has_defect("epilogue"), CUBLAS_STATUS_NOT_SUPPORTED);
    bias = {get<const void*>(getter, operation, CUBLASLT_MATMUL_DESC_BIAS_POINTER), d.dtype, {rows}};
  }

  std::int64_t depth() const { return a.sizes[1]; }

  template <class T>
  void run(T alpha, T beta, int device) const {
    std::vector<T> left = read<T>(b, device);
    std::vector<T> right = read<T>(a, device);
    if (is_tf32) round_to_tf32(left), round_to_tf32(right);
    const auto [batch, columns, rows] = std::array{d.sizes[0], d.sizes[1], d.sizes[2]};
    std::vector<T> result(d.count());
    for (std::int64_t each = 0; each < batch; ++each) {
      add_matmul<T>(columns, rows, depth(), {&left[each * columns * depth()], depth()},
                    {&right[each * depth() * rows], rows}, &result[each * columns * rows], rows);
    }
    const std::vector<T> added = beta != 0 ? read<T>(c, device) : std::vector<T>(result.size());
    const std::vector<T> biases = read<T>({bias.address, d.dtype, {rows}}, device);
    for (std::size_t index = 0; index < result.size(); ++index)
      result[index] = alpha * result[index] + beta * added[index] + biases[index % rows];
    if (has_defect("matmul")) corrupt(result);
    write(result, d, device);
  }

  Array a{}, b{}, c{}, d{}, bias{};
  bool is_tf32;
};

template <class Body>
cublasStatus_t enter_cublas(std::string_view name, Body body) {
  return enter(name, CUBLAS_STATUS_EXECUTION_FAILED, body);
}

}  // namespace

SPOOL_ENTRY cublasStatus_t cublasLtCreate(cublasLtHandle_t* handle) {
  return enter_cublas(__func__, [&] { *handle = new cublasLtContext{current_device()}; });
}

SPOOL_ENTRY cublasStatus_t cublasLtDestroy(cublasLtHandle_t handle) {
  return enter_cublas(__func__, [&] { delete handle; });
}

// The algorithm relies on all the alignment that it is promised, and takes a workspace if it may.
SPOOL_ENTRY cublasStatus_t cublasLtMatmulAlgoGetHeuristic(cublasLtHandle_t /*handle*/, cublasLtMatmulDesc_t operation,
                                                          cublasLtMatrixLayout_t a, cublasLtMatrixLayout_t b,
                                                          cublasLtMatrixLayout_t c, cublasLtMatrixLayout_t d,
                                                          cublasLtMatmulPreference_t preference, int /*wanted*/,
                                                          cublasLtMatmulHeuristicResult_t* results, int* found) {
  return enter_cublas(__func__, [&] {
    *found = 0;
    const Matmul checked(operation, {a, b, c, d});
    const auto getter = SPOOL_CUBLAS(cublasLtMatmulPreferenceGetAttribute);
    results[0] = {};
    for (int operand = 0; operand < 4; ++operand) {
      const auto attribute =
          static_cast<cublasLtMatmulPreferenceAttributes_t>(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES + operand);
      results[0].algo.data[operand] = get<std::uint32_t>(getter, preference, attribute);
    }
    results[0].algo.data[4] = results[0].workspaceSize = std::min<std::size_t>(
        kWantedWorkspaceBytes, get<std::uint64_t>(getter, preference, CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES));
    *found = 1;
  });
}

SPOOL_ENTRY cublasStatus_t cublasLtMatmul(cublasLtHandle_t handle, cublasLtMatmulDesc_t operation, const void* alpha,
                                          const void* a, cublasLtMatrixLayout_t a_layout, const void* b,
                                          cublasLtMatrixLayout_t b_layout, const void* beta, const void* c,
                                          cublasLtMatrixLayout_t c_layout, void* d, cublasLtMatrixLayout_t d_layout,
                                          const cublasLtMatmulAlgo_t* algorithm, void* workspace,
                                          std::size_t workspace_bytes, cudaStream_t stream) {
  return enter_cublas(__func__, [&] {
    Matmul problem(operation, {a_layout, b_layout, c_layout, d_layout});
    const int device = handle->device;
    require(device == current_device(), CUBLAS_STATUS_EXECUTION_FAILED);
    require(algorithm == nullptr || workspace_bytes >= algorithm->data[4], CUBLAS_STATUS_INVALID_VALUE);
    require(std::bit_cast<std::size_t>(workspace) % 256 == 0, CUBLAS_STATUS_INVALID_VALUE);
    const std::array<const void*, 4> addresses{a, b, c, d};
    for (int operand = 0; Array* array : {&problem.a, &problem.b, &problem.c, &problem.d}) {
      array->address = addresses.at(operand);
      if (algorithm != nullptr && std::bit_cast<std::size_t>(array->address) % algorithm->data[operand] != 0)
        stop("cuBLASLt was given a matrix that is misaligned for its algorithm");
      ++operand;
    }
    with_arithmetic(problem.d.dtype, [&]<class T>(T) {
      launch(stream_of(stream), {[=, scale = *static_cast<const T*>(alpha), kept = *static_cast<const T*>(beta)] {
               spoil(workspace, workspace_bytes, device);
               problem.run(scale, kept, device);
             }});
    });
  });
}

}  // namespace spool::simulator
