// LAMB over one flat buffer. A block takes a chunk of 4,096 elements, and a chunk belongs to one tensor.
// Sums are taken in a fixed order, so that every rank of a job makes the same update to the last bit.

typedef unsigned long long u64;

struct __align__(16) Four { float at[4]; };
struct Settings { float rate, beta1, beta2, correction1, correction2, epsilon, decay; };

#define EACH(i, count) _Pragma("unroll") for (int i = 0; i < count; i++)

__device__ __forceinline__ float direction(float weight, float mean, float square, float decay, const Settings& s) {
  return __fdividef(mean * s.correction1, sqrtf(square * s.correction2) + s.epsilon) + decay * weight;
}

// Leaves the sums of a block of 256 threads in its first thread.
__device__ __forceinline__ void block_sums(float* sums) {
  __shared__ float warps[2][8];
  EACH(which, 2) {
    EACH(i, 5) sums[which] += __shfl_xor_sync(0xffffffffu, sums[which], 1 << i);
    if (threadIdx.x % 32 == 0) warps[which][threadIdx.x / 32] = sums[which];
  }
  __syncthreads();
  if (threadIdx.x == 0) EACH(which, 2) EACH(i, 7) sums[which] += warps[which][i + 1];
}

extern "C" __global__ void __launch_bounds__(256) moments(
    const Four* __restrict__ weights, const Four* __restrict__ gradients, Four* __restrict__ means,
    Four* __restrict__ squares, const Settings* __restrict__ settings, const float* __restrict__ gradient_norm,
    float* __restrict__ chunk_sums) {
  Settings s = *settings;
  float clip = 1 / fmaxf(*gradient_norm, 1.f), sums[2] = {};
  EACH(k, 4) {
    u64 place = u64(blockIdx.x) * 1024 + 256 * k + threadIdx.x;
    Four w = weights[place], g = gradients[place], m = means[place], v = squares[place];
    EACH(i, 4) {
      float gradient = g.at[i] * clip;
      m.at[i] += (1 - s.beta1) * (gradient - m.at[i]);
      v.at[i] += (1 - s.beta2) * (gradient * gradient - v.at[i]);
      float update = direction(w.at[i], m.at[i], v.at[i], s.decay, s);
      sums[0] += w.at[i] * w.at[i], sums[1] += update * update;
    }
    means[place] = m, squares[place] = v;
  }
  block_sums(sums);
  if (threadIdx.x == 0) EACH(which, 2) chunk_sums[2 * blockIdx.x + which] = sums[which];
}

// One block for each matrix. It writes the matrix's trust ratio to each of its chunks.
extern "C" __global__ void __launch_bounds__(256) trust(
    const float* __restrict__ chunk_sums, const u64* __restrict__ first_chunks, float* __restrict__ ratios) {
  __shared__ float ratio;
  u64 first = first_chunks[blockIdx.x] + threadIdx.x, end = first_chunks[blockIdx.x + 1];
  float sums[2] = {};
  for (u64 chunk = first; chunk < end; chunk += 256) EACH(which, 2) sums[which] += chunk_sums[2 * chunk + which];
  block_sums(sums);
  if (threadIdx.x == 0) ratio = sums[0] > 0 && sums[1] > 0 ? sqrtf(sums[0]) / sqrtf(sums[1]) : 1;
  __syncthreads();
  for (u64 chunk = first; chunk < end; chunk += 256) ratios[chunk] = ratio;
}

// Biases and normalisation weights follow the matrices, and get neither decay nor a trust ratio.
extern "C" __global__ void __launch_bounds__(256) descend(
    Four* __restrict__ weights, const Four* __restrict__ means, const Four* __restrict__ squares,
    const Settings* __restrict__ settings, const float* __restrict__ ratios, u64 matrix_chunks) {
  Settings s = *settings;
  bool matrix = blockIdx.x < matrix_chunks;
  float rate = matrix ? s.rate * ratios[blockIdx.x] : s.rate, decay = matrix ? s.decay : 0;
  EACH(k, 4) {
    u64 place = u64(blockIdx.x) * 1024 + 256 * k + threadIdx.x;
    Four w = weights[place], m = means[place], v = squares[place];
    EACH(i, 4) w.at[i] -= rate * direction(w.at[i], m.at[i], v.at[i], decay, s);
    weights[place] = w;
  }
}
