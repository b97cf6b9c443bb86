// Streaming kernels. Each thread moves one 16-byte vector, and `count` is in vectors.

extern "C" __global__ void copy(float4 *__restrict__ out, const float4 *__restrict__ in, long long count) {
  const long long i = blockIdx.x * (long long)blockDim.x + threadIdx.x;
  if (i < count) out[i] = in[i];
}

extern "C" __global__ void triad(float4 *__restrict__ out, const float4 *__restrict__ b, const float4 *__restrict__ c,
                                 long long count) {
  const long long i = blockIdx.x * (long long)blockDim.x + threadIdx.x;
  if (i < count) {
    const float4 x = b[i], y = c[i];
    out[i] = make_float4(x.x + 3.0f * y.x, x.y + 3.0f * y.y, x.z + 3.0f * y.z, x.w + 3.0f * y.w);
  }
}

// The smallest kernel that still leaves proof of having run.
extern "C" __global__ void tick(unsigned long long *counter) { ++*counter; }
