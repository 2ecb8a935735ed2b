#include "kernels/cuda/cublas.h"

// cuBLAS is column-major, so it is asked for the transpose of the product, with the factors swapped.

namespace spool::cuda {
namespace {

using Layout = Handle<cublasLtMatrixLayout_t, cublasLtMatrixLayoutDestroy>;
using Operation = Handle<cublasLtMatmulDesc_t, cublasLtMatmulDescDestroy>;
using Preference = Handle<cublasLtMatmulPreference_t, cublasLtMatmulPreferenceDestroy>;

constexpr std::size_t kCachedPrimitives = 1024;
constexpr std::uint64_t kMostWorkspaceBytes = std::uint64_t{32} << 20;

void check(cublasStatus_t status) {
  if (status != CUBLAS_STATUS_SUCCESS) fail("matmul", "cuBLAS failed: {}", cublasLtGetStatusString(status));
}

template <class Setter, class Owner, class Attribute, class T>
void set(Setter setter, const Owner& owner, Attribute attribute, T value) {
  check(setter(owner.get(), attribute, static_cast<const void*>(&value), sizeof(T)));
}

cudaDataType data_type(DType dtype) {
  if (dtype == DType::f64) return CUDA_R_64F;
  if (dtype == DType::f32) return CUDA_R_32F;
  return dtype == DType::bf16 ? CUDA_R_16BF : CUDA_R_16F;
}

cublasComputeType_t compute_type(DType dtype, bool tf32) {
  if (dtype == DType::f64) return CUBLAS_COMPUTE_64F;
  return dtype == DType::f32 && tf32 ? CUBLAS_COMPUTE_32F_FAST_TF32 : CUBLAS_COMPUTE_32F;
}

/// Describes the memory of a matrix as a column-major one.
Layout describe(const View& matrix, bool column_major) {
  const View stored = column_major ? matrix : matrix.transposed();
  const int rank = stored.shape.size();
  Layout layout([&](cublasLtMatrixLayout_t* created) {
    check(cublasLtMatrixLayoutCreate(created, data_type(stored.dtype), stored.shape[rank - 2], stored.shape[rank - 1],
                                     stored.strides[rank - 1]));
  });
  if (rank == 3) {
    if (stored.shape[0] > INT32_MAX) fail("matmul", "cuBLAS cannot take a batch of {} matrices", stored.shape[0]);
    set(cublasLtMatrixLayoutSetAttribute, layout, CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT,
        static_cast<std::int32_t>(stored.shape[0]));
    set(cublasLtMatrixLayoutSetAttribute, layout, CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, stored.strides[0]);
  }
  return layout;
}

/// The bias epilogue covers neither f64 nor every misaligned vector, and is known to fail where the weight has one row
/// or one column.
bool suits_epilogue(const View& weight, const View& bias) {
  return weight.dtype != DType::f64 && weight.shape.back() > 1 && weight.transposed().shape.back() > 1 &&
         bias.dtype == weight.dtype && bias.strides[0] == 1 && alignment_of(bias.data, 16) == 16;
}

/// Whether a status says that the library has no kernel for a problem. It has then queued nothing.
bool is_refusal(cublasStatus_t status) {
  return status == CUBLAS_STATUS_NOT_SUPPORTED || status == CUBLAS_STATUS_INVALID_VALUE;
}

}  // namespace

struct Cublas::Primitive {
  Operation operation;
  Layout first;
  Layout second;
  Layout out;
  cublasLtMatmulHeuristicResult_t choice = {};
  int found = 0;
};

Cublas::Cublas(Context& context)
    : context_(context),
      handle_([](cublasLtHandle_t* handle) { check(cublasLtCreate(handle)); }),
      primitives_(kCachedPrimitives) {}

Cublas::~Cublas() = default;

bool Cublas::multiply(const Matrix& a, const Matrix& b, const View& bias, const View& out, bool accumulate, bool tf32,
                      KernelSink& scratch) {
  if (bias.present() && !suits_epilogue(b.view(), bias)) return false;
  const OnDevice current(context_.device());
  std::uint32_t alignment = 256;
  for (const View* view : {&a.view(), &b.view(), &bias, &out}) alignment = alignment_of(view->data, alignment);
  const auto primitive = primitives_.get(CacheKey(a.view(), b.view(), bias.present(), tf32, alignment),
                                         [&] { return make_primitive(a, b, bias, out, tf32, alignment); });
  if (primitive->found == 0 && bias.present()) return false;
  if (primitive->found == 0)
    fail("matmul", "cuBLAS has no kernel for {} {} and {}", out.dtype, a.view().shape, b.view().shape);
  Context::keep(primitive);
  const std::size_t workspace_bytes = primitive->choice.workspaceSize;
  void* workspace = workspace_bytes > 0 ? scratch.allocate(workspace_bytes) : nullptr;
  static constexpr std::array kFloats{0.0F, 1.0F};
  static constexpr std::array kDoubles{0.0, 1.0};
  const auto factor = [&](bool one) -> const void* {
    if (out.dtype == DType::f64) return &kDoubles[one ? 1 : 0];
    return &kFloats[one ? 1 : 0];
  };
  // The bias's address is part of the shared descriptor.
  const std::scoped_lock lock(mutex_);
  if (bias.present())
    set(cublasLtMatmulDescSetAttribute, primitive->operation, CUBLASLT_MATMUL_DESC_BIAS_POINTER, bias.data);
  const cublasStatus_t status = cublasLtMatmul(
      handle_.get(), primitive->operation.get(), factor(true), b.view().data, primitive->first.get(), a.view().data,
      primitive->second.get(), factor(accumulate), out.data, primitive->out.get(), out.data, primitive->out.get(),
      &primitive->choice.algo, workspace, workspace_bytes, context_.stream());
  if (bias.present() && is_refusal(status)) return false;
  check(status);
  return true;
}

Cublas::Primitive Cublas::make_primitive(const Matrix& a, const Matrix& b, const View& bias, const View& out, bool tf32,
                                         std::uint32_t alignment) {
  Primitive primitive{
      Operation([&](cublasLtMatmulDesc_t* created) {
        check(cublasLtMatmulDescCreate(created, compute_type(out.dtype, tf32), data_type(arithmetic_type(out.dtype))));
      }),
      describe(b.view(), b.column_major()), describe(a.view(), a.column_major()), describe(out, false)};
  const auto set_operation = [&](auto attribute, auto value) {
    set(cublasLtMatmulDescSetAttribute, primitive.operation, attribute, value);
  };
  set_operation(CUBLASLT_MATMUL_DESC_TRANSA, b.column_major() ? CUBLAS_OP_T : CUBLAS_OP_N);
  set_operation(CUBLASLT_MATMUL_DESC_TRANSB, a.column_major() ? CUBLAS_OP_T : CUBLAS_OP_N);
  if (bias.present()) {
    set_operation(CUBLASLT_MATMUL_DESC_EPILOGUE, CUBLASLT_EPILOGUE_BIAS);
    set_operation(CUBLASLT_MATMUL_DESC_BIAS_POINTER, bias.data);
  }

  const Preference preference(
      [](cublasLtMatmulPreference_t* created) { check(cublasLtMatmulPreferenceCreate(created)); });
  const auto prefer = [&](auto attribute, auto value) {
    set(cublasLtMatmulPreferenceSetAttribute, preference, attribute, value);
  };
  prefer(CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, kMostWorkspaceBytes);
  // Partial sums must not be rounded to a 16-bit output type.
  if (size_of(out.dtype) == 2)
    prefer(CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK, CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE);
  for (const auto operand : {CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES,
                             CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES}) {
    prefer(operand, alignment);
  }
  const cublasStatus_t status = cublasLtMatmulAlgoGetHeuristic(
      handle_.get(), primitive.operation.get(), primitive.first.get(), primitive.second.get(), primitive.out.get(),
      primitive.out.get(), preference.get(), 1, &primitive.choice, &primitive.found);
  if (!is_refusal(status)) check(status);
  return primitive;
}

}  // namespace spool::cuda
