// Two workloads of SuperBench's, written the way that it times them: from C++, with nothing verified.
// Usage: sb_peer launch COUNT, or sb_peer gemm bf16|fp16|fp8e4m3 SIDE. Built by benchmarks/sb_gpu.py.
#include <cublasLt.h>
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_fp8.h>

#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <string>

#define MUST(call) \
  if (int status = (call)) fprintf(stderr, "%s gave %d\n", #call, status), exit(1)

__global__ void nothing() {}

template <class T>
__global__ void fill(T *matrix, float value) {
  matrix[blockIdx.x * (size_t)blockDim.x + threadIdx.x] = T(value);
}

template <class Work>
double event_seconds(Work work) {
  static cudaEvent_t before, after;
  if (!before) cudaEventCreate(&before), cudaEventCreate(&after);
  float milliseconds;
  cudaEventRecord(before);
  work();
  cudaEventRecord(after);
  MUST(cudaEventSynchronize(after));
  cudaEventElapsedTime(&milliseconds, before, after);
  return milliseconds / 1e3;
}

// Milliseconds for one launch, between events and by the host's clock.
void launches(int count) {
  const auto launch = [] { nothing<<<1, 1>>>(); };
  double by_events = 0;
  for (int i = -100; i < count; ++i) by_events += (i >= 0) * event_seconds(launch);
  const auto start = std::chrono::steady_clock::now();
  for (int i = 0; i < count; ++i) launch(), cudaDeviceSynchronize();
  const std::chrono::duration<double> by_clock = std::chrono::steady_clock::now() - start;
  printf("%g %g\n", 1e3 * by_events / count, 1e3 * by_clock.count() / count);
}

// TFLOP/s of 50 products of ones by twos, after 20 untimed ones.
template <class T>
void products(size_t side, cudaDataType input, cudaDataType output) {
  T *ones, *twos;
  void *product, *workspace;
  size_t count = side * side, room = 2 * count;
  MUST(cudaMalloc(&ones, count * sizeof(T)) || cudaMalloc(&twos, count * sizeof(T)));
  MUST(cudaMalloc(&product, 2 * count) || cudaMalloc(&workspace, room));
  fill<<<count / 256, 256>>>(ones, 1), fill<<<count / 256, 256>>>(twos, 2);

  cublasLtHandle_t library;
  cublasLtMatmulDesc_t operation;
  cublasLtMatrixLayout_t in, out;
  cublasLtMatmulPreference_t wishes;
  const cublasOperation_t transposed = CUBLAS_OP_T;
  const int8_t fast_sums = sizeof(T) == 1;
  MUST(cublasLtCreate(&library) || cublasLtMatmulPreferenceCreate(&wishes));
  MUST(cublasLtMatmulDescCreate(&operation, fast_sums ? CUBLAS_COMPUTE_32F : CUBLAS_COMPUTE_32F_FAST_TF32, CUDA_R_32F));
  MUST(cublasLtMatmulDescSetAttribute(operation, CUBLASLT_MATMUL_DESC_TRANSA, &transposed, sizeof transposed));
  MUST(cublasLtMatmulDescSetAttribute(operation, CUBLASLT_MATMUL_DESC_FAST_ACCUM, &fast_sums, 1));
  MUST(cublasLtMatrixLayoutCreate(&in, input, side, side, side));
  MUST(cublasLtMatrixLayoutCreate(&out, output, side, side, side));
  MUST(cublasLtMatmulPreferenceSetAttribute(wishes, CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, &room, sizeof room));
  cublasLtMatmulHeuristicResult_t choice;
  int found;
  MUST(cublasLtMatmulAlgoGetHeuristic(library, operation, in, in, out, out, wishes, 1, &choice, &found) || !found);

  const float one = 1, zero = 0;
  const auto multiply = [&](int times) {
    while (times--)
      MUST(cublasLtMatmul(library, operation, &one, ones, in, twos, in, &zero, product, out, product, out, &choice.algo,
                          workspace, choice.workspaceSize, 0));
  };
  multiply(20);
  printf("%g\n", 50 * 2e-12 * count * side / event_seconds([&] { multiply(50); }));
}

int main(int count, char **words) {
  const std::string type = count == 4 ? words[2] : "";
  if (count == 3) launches(atoi(words[2]));
  else if (type == "bf16") products<nv_bfloat16>(atoi(words[3]), CUDA_R_16BF, CUDA_R_16BF);
  else if (type == "fp16") products<half>(atoi(words[3]), CUDA_R_16F, CUDA_R_16F);
  else if (type == "fp8e4m3") products<__nv_fp8_e4m3>(atoi(words[3]), CUDA_R_8F_E4M3, CUDA_R_16F);
  else return 2;
}
