// Verifies a product of integers in one pass, and poisons it for the next product. One block takes one row.
//
// An element must be a whole number times 2^(row exponent + column exponent), and the whole numbers of a row, each
// times its column's weight, must add up to the checksum that the CPU derived from the inputs. A row that fails is
// copied aside, so that the CPU can name the element.

typedef unsigned long long u64;

// The whole number that `x` stands for. Scaling back, rather than trusting the first scaling, also sees a wrong
// value so small that it would round to zero.
__device__ long long whole(float x, int exponent, bool &exact) {
  const int n = __float2int_rn(x * __int_as_float((127 - exponent) << 23));
  exact &= __int2float_rn(n) * __int_as_float((127 + exponent) << 23) == x;
  return n;
}

__device__ long long whole(double x, int exponent, bool &exact) {
  const long long n = __double2ll_rn(x * __hiloint2double((1023 - exponent) << 20, 0));
  exact &= __ll2double_rn(n) * __hiloint2double((1023 + exponent) << 20, 0) == x;
  return n;
}

__device__ long long whole(int x, int, bool &) { return x; }

template <typename T> struct __align__(16) Four { T x, y, z, w; };

// tally[0] counts the rows that were verified and tally[1] the wrong ones. The first `capacity` wrong ones follow,
// each as its number and the checksum that it gave.
template <typename T>
__device__ void verify_row(T *product, long long columns, const short *row_exponents, const short4 *column_exponents,
                           const int4 *weights, const u64 *checksums, u64 *tally, T *captured, long long capacity) {
  __shared__ u64 total, slot;
  if (threadIdx.x == 0) total = 0;
  __syncthreads();

  T *row = product + blockIdx.x * columns;
  const int shift = row_exponents[blockIdx.x];
  u64 sum = 0;
  bool exact = true;
#pragma unroll 4
  for (int i = threadIdx.x; i < columns / 4; i += blockDim.x) {
    const Four<T> v = reinterpret_cast<const Four<T> *>(row)[i];
    const short4 e = __ldg(column_exponents + i);
    const int4 w = __ldg(weights + i);
    sum += (u64)whole(v.x, shift + e.x, exact) * (u64)w.x + (u64)whole(v.y, shift + e.y, exact) * (u64)w.y +
           (u64)whole(v.z, shift + e.z, exact) * (u64)w.z + (u64)whole(v.w, shift + e.w, exact) * (u64)w.w;
  }
  for (int distance = 16; distance > 0; distance /= 2) sum += __shfl_down_sync(~0u, sum, distance);
  if (threadIdx.x % 32 == 0) atomicAdd(&total, sum);

  if (!__syncthreads_and(exact) || total != checksums[blockIdx.x]) {
    if (threadIdx.x == 0) slot = atomicAdd(tally + 1, 1ull);
    __syncthreads();
    if (slot < capacity) {
      for (int i = threadIdx.x; i < columns; i += blockDim.x) captured[slot * columns + i] = row[i];
      if (threadIdx.x == 0) {
        tally[2 + 2 * slot] = blockIdx.x;
        tally[3 + 2 * slot] = total;
      }
    }
    __syncthreads();
  }

  const int poison = 0x7FFFFFFF;  // NaN as a float and as a double, and beyond any product as an integer
  for (int i = threadIdx.x; i < columns * sizeof(T) / 16; i += blockDim.x)
    reinterpret_cast<int4 *>(row)[i] = make_int4(poison, poison, poison, poison);
  if (threadIdx.x == 0) atomicAdd(tally, 1ull);
}

#define VERIFY(name, T)                                                                                             \
  extern "C" __global__ void name(T *product, long long columns, const short *row_exponents,                       \
                                  const short4 *column_exponents, const int4 *weights, const u64 *checksums,       \
                                  u64 *tally, T *captured, long long capacity) {                                   \
    verify_row(product, columns, row_exponents, column_exponents, weights, checksums, tally, captured, capacity);  \
  }

VERIFY(verify_float32, float)
VERIFY(verify_float64, double)
VERIFY(verify_int32, int)
