// The kernels of gpu.stream, gpu.copy-routes and gpu.launch-events.

// Each thread moves one pair of doubles, and `count` is in pairs.
#define STREAM(name, formula)                                                                                        \
  __device__ double name##_of(double b, double c) { return formula; }                                                \
  extern "C" __global__ void name(double2 *__restrict__ out, const double2 *__restrict__ b,                          \
                                  const double2 *__restrict__ c, long long count) {                                  \
    const long long i = blockIdx.x * (long long)blockDim.x + threadIdx.x;                                            \
    if (i < count) {                                                                                                 \
      const double2 x = b[i], y = c[i]; /* an operand that the formula ignores is never loaded */                    \
      out[i] = make_double2(name##_of(x.x, y.x), name##_of(x.y, y.y));                                               \
    }                                                                                                                \
  }

STREAM(copy, b)
STREAM(scale, 3.0 * b)
STREAM(add, b + c)
STREAM(triad, b + 3.0 * c)

// Each load gives the place of the next, so they cannot overlap. `ld.cv` passes by the caches.
extern "C" __global__ void chase(long long *end, const long long *ring, long long hops) {
  long long place = 0;
  for (long long hop = 0; hop < hops; ++hop) place = __ldcv(ring + place);
  *end = place;
}

extern "C" __global__ void nothing() {}
