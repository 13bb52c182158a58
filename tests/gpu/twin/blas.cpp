// The part of cuBLAS that we call. Every matrix lies column by column.

#include <library_types.h>

#include <numeric>

#include "gpu.h"

// cuBLAS's own header comes only with the library, which is large. `test_driver.py` compares.
enum cublasStatus_t { CUBLAS_STATUS_SUCCESS = 0, CUBLAS_STATUS_NOT_INITIALIZED = 1, CUBLAS_STATUS_INVALID_VALUE = 7, CUBLAS_STATUS_NOT_SUPPORTED = 15 };
enum cublasOperation_t { CUBLAS_OP_N = 0, CUBLAS_OP_T = 1 };
enum cublasComputeType_t { CUBLAS_COMPUTE_32F = 68, CUBLAS_COMPUTE_64F = 70 };
enum cublasMath_t { CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION = 16 };
enum cublasGemmAlgo_t { CUBLAS_GEMM_DEFAULT = -1 };
typedef CUstream cudaStream_t;
typedef struct Handle { CUcontext gpu; CUstream stream; bool has_workspace, adds_in_float32; }* cublasHandle_t;

#define NEED(condition, error) if (!(condition)) return CUBLAS_STATUS_##error
#define ON(handle) LOCKED; NEED(handle->gpu == current(), NOT_INITIALIZED)

struct Matrices {
  const void* first;
  cudaDataType type;
  int64_t leading, stride, rows, columns;

  int itemsize() const { return type == CUDA_R_64F ? 8 : type == CUDA_R_32F ? 4 : 2; }
  char* at(int64_t matrix, int64_t row, int64_t column) const {
    return (char*)first + (matrix * stride + row + column * leading) * itemsize();
  }

  bool are_on(CUcontext gpu, int64_t count) const {
    size_t nbytes = at(count - 1, rows, columns - 1) - at(0, 0, 0);
    return leading >= rows && stride >= 0 && can_reach(gpu, (CUdeviceptr)first, nbytes);
  }

  double read(const char* place) const {
    if (type == CUDA_R_64F) return *(double*)place;
    if (type == CUDA_R_16F) return *(_Float16*)place;
    uint32_t bits = type == CUDA_R_32F ? *(uint32_t*)place : (uint32_t)*(uint16_t*)place << 16;
    return __builtin_bit_cast(float, bits);
  }

  void write(char* place, double x) const {
    uint32_t bits = __builtin_bit_cast(uint32_t, (float)x);
    if (type == CUDA_R_64F) *(double*)place = x;
    else if (type == CUDA_R_32F) *(float*)place = x;
    else if (type == CUDA_R_16F) *(_Float16*)place = (float)x;
    else *(uint16_t*)place = x != x ? 0x7FFF : (bits + 0x7FFF + (bits >> 16 & 1)) >> 16;
  }
};

extern "C" {

cublasStatus_t cublasCreate_v2(cublasHandle_t* handle) {
  NEED(current(), NOT_INITIALIZED);
  return *handle = new Handle{current()}, CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasSetStream_v2(cublasHandle_t handle, cudaStream_t streamId) {
  ON(handle);
  handle->stream = streamId, handle->has_workspace = false;
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasSetWorkspace_v2(cublasHandle_t handle, void* workspace, size_t workspaceSizeInBytes) {
  ON(handle);
  NEED(handle->has_workspace = can_reach(current(), (CUdeviceptr)workspace, workspaceSizeInBytes), INVALID_VALUE);
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasSetMathMode(cublasHandle_t handle, cublasMath_t mode) {
  handle->adds_in_float32 = mode == CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION;
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasGemmStridedBatchedEx_64(
    cublasHandle_t handle, cublasOperation_t transa, cublasOperation_t transb, int64_t m, int64_t n, int64_t k,
    const void* alpha, const void* A, cudaDataType Atype, int64_t lda, long long int strideA,
    const void* B, cudaDataType Btype, int64_t ldb, long long int strideB,
    const void* beta, void* C, cudaDataType Ctype, int64_t ldc, long long int strideC,
    int64_t batchCount, cublasComputeType_t computeType, cublasGemmAlgo_t algo) {
  ON(handle);
  NEED(handle->has_workspace && handle->adds_in_float32 && algo == CUBLAS_GEMM_DEFAULT, NOT_SUPPORTED);
  bool is_double = Atype == CUDA_R_64F, is_narrow = Atype == CUDA_R_16F || Atype == CUDA_R_16BF;
  NEED(is_double || is_narrow || Atype == CUDA_R_32F, NOT_SUPPORTED);
  NEED(Atype == Btype && (Ctype == Atype || (is_narrow && Ctype == CUDA_R_32F)), NOT_SUPPORTED);
  NEED(computeType == (is_double ? CUBLAS_COMPUTE_64F : CUBLAS_COMPUTE_32F), NOT_SUPPORTED);
  auto number = [&](const void* x) { return is_double ? *(double*)x : *(float*)x; };
  NEED(number(alpha) == 1 && number(beta) == 0, NOT_SUPPORTED);
  Matrices a{A, Atype, lda, strideA, transa ? k : m, transa ? m : k};
  Matrices b{B, Btype, ldb, strideB, transb ? n : k, transb ? k : n}, c{C, Ctype, ldc, strideC, m, n};
  for (Matrices x : {a, b, c}) NEED(x.are_on(current(), batchCount), INVALID_VALUE);
  enqueue(handle->stream, [=] {
    std::vector<double> left(m * k), column(k);
    for (int64_t s = 0; s < batchCount; s++) {
      for (int64_t i = 0; i < m; i++)
        for (int64_t l = 0; l < k; l++) left[i * k + l] = a.read(transa ? a.at(s, l, i) : a.at(s, i, l));
      for (int64_t j = 0; j < n; j++) {
        for (int64_t l = 0; l < k; l++) column[l] = b.read(transb ? b.at(s, j, l) : b.at(s, l, j));
        for (int64_t i = 0; i < m; i++)
          c.write(c.at(s, i, j), std::inner_product(column.data(), column.data() + k, &left[i * k], 0.0));
      }
    }
    return true;
  });
  return CUBLAS_STATUS_SUCCESS;
}

}  // extern "C"
