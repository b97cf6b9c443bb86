// An FP64 product on the ordinary units. cuBLASLt's kernels for that reach a quarter of an H100's peak.
// out[n][m] is the sum over k of a[m][k] * b[n][k]. A block of 256 threads makes one tile, and each thread 8 by 8 of it.

constexpr int TILE = 128, SLICE = 8, LOADS = 4, APART = TILE / LOADS;
constexpr int PADDED = TILE + 2;  // so that the terms of one row fall into different banks

// A thread's part in bringing a slice of one matrix into shared memory. Neighbours read along a row.
struct Operand {
  const double *start;
  const long long rows_left, depth;
  const int term = threadIdx.x % SLICE, row = threadIdx.x / SLICE;
  double next[LOADS];

  __device__ Operand(const double *matrix, long long first, long long rows, long long depth)
      : rows_left(rows - first), depth(depth) {
    start = matrix + (first + row) * depth + term;
  }
  __device__ void fetch(long long from) {
#pragma unroll
    for (int i = 0; i < LOADS; ++i)
      next[i] = row + i * APART < rows_left && from + term < depth ? start[i * APART * depth + from] : 0;
  }
  __device__ void share(double (*slice)[PADDED]) const {
#pragma unroll
    for (int i = 0; i < LOADS; ++i) slice[term][row + i * APART] = next[i];
  }
};

// A thread's places along one side: pairs that lie 32 apart, so that a warp reads shared memory without conflicts.
__device__ int place(int thread, int i) { return 2 * thread + i / 2 * 32 + i % 2; }

extern "C" __global__ void __launch_bounds__(256)
    fp64_product(double *out, const double *a, const double *b, long long m, long long n, long long k) {
  __shared__ __align__(16) double of_a[2][SLICE][PADDED], of_b[2][SLICE][PADDED];
  const long long across = (m + TILE - 1) / TILE, down = (n + TILE - 1) / TILE, batch = blockIdx.x / (across * down);
  const long long first_m = blockIdx.x % across * TILE, first_n = blockIdx.x / across % down * TILE;
  // Of four neighbouring lanes, two share each x and two each y, which halves the cycles of a 16-byte read.
  const int warp = threadIdx.x / 32, lane = threadIdx.x % 32;
  const int x = warp % 2 * 8 + lane / 2 % 8, y = warp / 2 * 4 + lane / 16 * 2 + lane % 2;
  Operand left(a + batch * m * k, first_m, m, k), right(b + batch * n * k, first_n, n, k);
  double sums[8][8] = {};

  left.fetch(0), right.fetch(0);
  for (long long from = 0; from < k; from += SLICE) {
    const int side = from / SLICE % 2;  // two buffers take turns, so one barrier in a round is enough
    left.share(of_a[side]), right.share(of_b[side]);
    __syncthreads();
    left.fetch(from + SLICE), right.fetch(from + SLICE);
#pragma unroll
    for (int term = 0; term < SLICE; ++term)
#pragma unroll
      for (int j = 0; j < 8; ++j)
#pragma unroll
        for (int i = 0; i < 8; ++i) sums[j][i] += of_a[side][term][place(x, i)] * of_b[side][term][place(y, j)];
  }
#pragma unroll
  for (int j = 0; j < 8; ++j)
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      const long long row = first_n + place(y, j), column = first_m + place(x, i);
      if (row < n && column < m) out[(batch * n + row) * m + column] = sums[j][i];
    }
}
