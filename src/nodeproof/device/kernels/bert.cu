// The element-wise work of a BERT layer, forward and backward. Activations are bf16, and arithmetic is fp32.

typedef unsigned int u32;
typedef unsigned long long u64;

struct __align__(16) Packed { u32 pair[4]; };  // eight bf16
struct __align__(16) Eight { float at[8]; };

// Instructions that older GPUs lack. The fused path never runs there, but the file still compiles.
__device__ __forceinline__ u32 to_bf16_pair(float low, float high) {
  u32 pair = 0;
#if __CUDA_ARCH__ >= 800
  asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
#endif
  return pair;
}

template <bool gradient> __device__ __forceinline__ u32 to_fp8_pair(float low, float high) {
  unsigned short pair = 0;
#if __CUDA_ARCH__ >= 890
  if (gradient) asm("cvt.rn.satfinite.e5m2x2.f32 %0, %1, %2;" : "=h"(pair) : "f"(high), "f"(low));
  else asm("cvt.rn.satfinite.e4m3x2.f32 %0, %1, %2;" : "=h"(pair) : "f"(high), "f"(low));
#endif
  return pair;
}

__device__ __forceinline__ float fast_tanh(float x) {
#if __CUDA_ARCH__ >= 800
  asm("tanh.approx.f32 %0, %0;" : "+f"(x));
#endif
  return x;
}

#define EACH(i, count) _Pragma("unroll") for (int i = 0; i < count; i++)

__device__ __forceinline__ Eight widen(Packed packed) {
  Eight x;
  EACH(i, 4) {
    x.at[2 * i] = __uint_as_float(packed.pair[i] << 16);
    x.at[2 * i + 1] = __uint_as_float(packed.pair[i] & 0xffff0000u);
  }
  return x;
}

__device__ __forceinline__ Packed narrow(const Eight& x) {
  Packed packed;
  EACH(i, 4) packed.pair[i] = to_bf16_pair(x.at[2 * i], x.at[2 * i + 1]);
  return packed;
}

__device__ __forceinline__ float warp_sum(float x) {
  EACH(i, 5) x += __shfl_xor_sync(0xffffffffu, x, 1 << i);
  return x;
}

// The mask is a hash (SplitMix64) of the seed and the place, so the backward pass makes it again and nothing is
// stored. An element is dropped when its 16 bits fall below the threshold.
__device__ __forceinline__ void dropout(Eight& x, u64 seed, u64 group, u32 threshold) {
  float gain = __fdividef(65536.f, 65536.f - threshold);
  EACH(half, 2) {
    u64 bits = seed + (2 * group + half) * 0x9e3779b97f4a7c15ull;
    bits = (bits ^ bits >> 30) * 0xbf58476d1ce4e5b9ull;
    bits = (bits ^ bits >> 27) * 0x94d049bb133111ebull;
    bits ^= bits >> 31;
    EACH(i, 4) x.at[4 * half + i] *= (u32(bits >> 16 * i) & 0xffffu) < threshold ? 0.f : gain;
  }
}

// Layer normalisation. A warp takes a row of up to 1,024 elements; `groups` is the row's length in eights.

extern "C" __global__ void __launch_bounds__(128) add_norm(
    const Packed* __restrict__ branch, const Packed* __restrict__ residual, const Eight* __restrict__ gain,
    const Eight* __restrict__ shift, Packed* __restrict__ out, Packed* __restrict__ normalised,
    float* __restrict__ inverse_deviation, const u64* __restrict__ seed, u64 threshold, u64 groups) {
  u32 lane = threadIdx.x % 32;
  u64 row = blockIdx.x * 4 + threadIdx.x / 32, first = row * groups + lane;
  Packed a[4] = {}, b[4] = {};
  EACH(k, 4) if (lane + 32 * k < groups) a[k] = branch[first + 32 * k], b[k] = residual[first + 32 * k];
  Eight x[4];
  float sum = 0, squares = 0, share = 1.f / (8 * u32(groups));
  EACH(k, 4) {
    x[k] = widen(a[k]);
    dropout(x[k], *seed, first + 32 * k, threshold);
    Eight kept = widen(b[k]);
    EACH(i, 8) sum += x[k].at[i] += kept.at[i];
  }
  float mean = warp_sum(sum) * share;
  EACH(k, 4) if (lane + 32 * k < groups) EACH(i, 8) x[k].at[i] -= mean, squares += x[k].at[i] * x[k].at[i];
  float inverse = rsqrtf(warp_sum(squares) * share + 1e-12f);
  if (lane == 0) inverse_deviation[row] = inverse;
  EACH(k, 4) if (lane + 32 * k < groups) {
    Eight g = gain[lane + 32 * k], y = shift[lane + 32 * k];
    EACH(i, 8) x[k].at[i] *= inverse, y.at[i] += x[k].at[i] * g.at[i];
    normalised[first + 32 * k] = narrow(x[k]);
    out[first + 32 * k] = narrow(y);
  }
}

// The output fed a branch and the next residual, so its gradient arrives in two parts.
extern "C" __global__ void __launch_bounds__(128, 3) add_norm_backward(
    const Packed* __restrict__ one, const Packed* __restrict__ other, const Packed* __restrict__ normalised,
    const float* __restrict__ inverse_deviation, const Eight* __restrict__ gain, Packed* __restrict__ out,
    float* gain_gradient, float* shift_gradient, u64 rows, u64 groups) {
  __shared__ Eight totals[2][4][128];
  u32 lane = threadIdx.x % 32, warp = threadIdx.x / 32;
  float share = 1.f / (8 * u32(groups));
  Eight gains[4] = {}, shifts[4] = {};
  for (u64 row = blockIdx.x * 4 + warp; row < rows; row += gridDim.x * 4) {
    u64 first = row * groups + lane;
    Packed a[4] = {}, b[4] = {}, n[4] = {};
    EACH(k, 4) if (lane + 32 * k < groups) {
      a[k] = one[first + 32 * k], b[k] = other[first + 32 * k], n[k] = normalised[first + 32 * k];
    }
    float inverse = inverse_deviation[row], sum = 0, along = 0;
    Eight d[4];
    EACH(k, 4) {
      Eight x = widen(n[k]), second = widen(b[k]), g = gain[lane + 32 * k < groups ? lane + 32 * k : 0];
      d[k] = widen(a[k]);
      EACH(i, 8) {
        float whole = d[k].at[i] + second.at[i];
        shifts[k].at[i] += whole, gains[k].at[i] += whole * x.at[i];
        d[k].at[i] = whole * g.at[i];
        sum += d[k].at[i], along += d[k].at[i] * x.at[i];
      }
    }
    sum = warp_sum(sum) * share, along = warp_sum(along) * share;
    EACH(k, 4) if (lane + 32 * k < groups) {
      Eight x = widen(n[k]);
      EACH(i, 8) d[k].at[i] = (d[k].at[i] - sum - x.at[i] * along) * inverse;
      out[first + 32 * k] = narrow(d[k]);
    }
  }
  EACH(k, 4) totals[0][warp][lane + 32 * k] = gains[k], totals[1][warp][lane + 32 * k] = shifts[k];
  __syncthreads();
  for (u32 column = threadIdx.x; column < 8 * groups; column += 128) EACH(which, 2) {
    float total = 0;
    EACH(w, 4) total += totals[which][w][column / 8].at[column % 8];
    atomicAdd((which ? shift_gradient : gain_gradient) + column, total);
  }
}

// Operands of matrix products. One pass applies a function, sums the columns of a gradient for the bias, and writes
// either bf16, or scaled FP8 in both orientations, since FP8 products want the summed dimension contiguous.
// A block takes a tile of 128 x 128, and a thread 8 x 8 of it.

enum Function { WEIGHT, COPY, GELU, GELU_BACKWARD, DROPOUT_BACKWARD, JOIN_BACKWARD };

__device__ __forceinline__ float gelu_tanh(float x) { return fast_tanh(x * (0.7978845608f + 0.0356774081f * x * x)); }

__device__ __forceinline__ float gelu_slope(float x) {
  float t = gelu_tanh(x);
  return 0.5f * (1 + t + x * (1 - t * t) * (0.7978845608f + 0.1070322243f * x * x));
}

// Byte `column` of four words, as one word.
__device__ __forceinline__ u32 gather_bytes(const u32* words, int column) {
  u32 pick = column < 2 ? 0x5140 : 0x7362;
  return __byte_perm(
      __byte_perm(words[0], words[1], pick), __byte_perm(words[2], words[3], pick), column % 2 ? 0x7632 : 0x5410);
}

// `scaling` holds the inverse of the factor to apply, the factor, and the largest magnitude seen, which sets the next factor.
template <Function function, bool fp8> __device__ __forceinline__ void operand(
    const Packed* __restrict__ a, const Packed* __restrict__ b, const Packed* __restrict__ c, void* __restrict__ out,
    u64* __restrict__ transposed, float* scaling, float* bias_gradient, u32 threshold, u64 rows, u32 groups) {
  constexpr bool gradient = function >= GELU_BACKWARD;
  __shared__ u64 turned[128][16];
  __shared__ Eight column_sums[16][16];
  u32 across = threadIdx.x % 16, down = threadIdx.x / 16, tiles = groups / 16;
  u32 tile_group = blockIdx.x % tiles * 16, group = tile_group + across;
  u64 tile_row = u64(blockIdx.x / tiles) * 128, row = tile_row + 8 * down;

  u32 stride = function == JOIN_BACKWARD ? groups / 3 : groups, part = function == JOIN_BACKWARD ? group / stride : 0;
  const Packed* source = (part == 0 ? a : part == 1 ? b : c) + row * stride + (group - part * stride);
  Packed first[8], second[8];
  if (function != WEIGHT) EACH(r, 8) first[r] = source[r * stride];
  if (function == GELU_BACKWARD) EACH(r, 8) second[r] = b[(row + r) * groups + group];
  u64 seed = function == DROPOUT_BACKWARD ? *(const u64*)b : 0;

  float factor = fp8 ? scaling[1] : 1, largest = 0;
  Eight sums = {};
  u32 bytes[2][8];
  EACH(r, 8) {
    u64 place = (row + r) * groups + group;
    Eight x = function == WEIGHT ? ((const Eight*)a)[place] : widen(first[r]);
    if (function == GELU) EACH(i, 8) x.at[i] *= 0.5f + 0.5f * gelu_tanh(x.at[i]);
    if (function == GELU_BACKWARD) {
      Eight input = widen(second[r]);
      EACH(i, 8) x.at[i] *= gelu_slope(input.at[i]);
    }
    if (function == DROPOUT_BACKWARD) dropout(x, seed, place, threshold);
    if (gradient) EACH(i, 8) sums.at[i] += x.at[i];
    if (fp8) {
      EACH(i, 8) largest = fmaxf(largest, fabsf(x.at[i])), x.at[i] *= factor;
      EACH(half, 2) {
        const float* four = x.at + 4 * half;
        bytes[half][r] = to_fp8_pair<gradient>(four[0], four[1]) | to_fp8_pair<gradient>(four[2], four[3]) << 16;
      }
      ((u64*)out)[place] = bytes[0][r] | u64(bytes[1][r]) << 32;
    } else {
      ((Packed*)out)[place] = narrow(x);
    }
  }

  // The exclusive-or spreads a half-warp's accesses over all banks of shared memory.
  if (fp8) EACH(i, 8) {
    u64 low = gather_bytes(bytes[i / 4], i % 4), high = gather_bytes(bytes[i / 4] + 4, i % 4);
    turned[8 * across + i][down ^ across] = low | high << 32;
  }
  if (gradient) column_sums[down][across] = sums;
  if (fp8 || gradient) __syncthreads();
  if (fp8) {
    EACH(i, 8) {
      u32 column = 8 * down + i;
      transposed[((8 * tile_group + column) * rows + tile_row) / 8 + across] = turned[column][across ^ down];
    }
    EACH(i, 5) largest = fmaxf(largest, __shfl_xor_sync(0xffffffffu, largest, 1 << i));
    // Floats of one sign are ordered as their bits are.
    if (threadIdx.x % 32 == 0 && largest > scaling[2]) atomicMax((u32*)scaling + 2, __float_as_uint(largest));
  }
  if (gradient && threadIdx.x < 128) {
    float total = 0;
    EACH(i, 16) total += column_sums[i][threadIdx.x / 8].at[threadIdx.x % 8];
    atomicAdd(bias_gradient + 8 * tile_group + threadIdx.x, total);
  }
}

#define OPERAND(name, function, fp8)                                                                           \
  extern "C" __global__ void __launch_bounds__(256, 2) name(                                                   \
      const Packed* a, const Packed* b, const Packed* c, void* out, u64* transposed, float* scaling,           \
      float* bias_gradient, u64 threshold, u64 rows, u64 groups) {                                             \
    operand<function, fp8>(a, b, c, out, transposed, scaling, bias_gradient, threshold, rows, groups);         \
  }
#define OPERANDS(name, function) OPERAND(name##_bf16, function, false) OPERAND(name##_fp8, function, true)

OPERANDS(weight, WEIGHT)
OPERAND(copy_fp8, COPY, true)
OPERANDS(gelu, GELU)
OPERANDS(gelu_backward, GELU_BACKWARD)
OPERANDS(dropout_backward, DROPOUT_BACKWARD)
OPERANDS(join_backward, JOIN_BACKWARD)
