// The memory test. numerics/patterns.py defines the same patterns; the two must agree.
// Each thread handles two 8-byte words. `first` is the number of the chunk's first word in the whole test.

typedef unsigned long long u64;

__device__ u64 pattern(u64 word, long long random, u64 seed, u64 flip) {
  u64 x = word * 8;
  if (random) {
    x = (word + seed) * 0x9E3779B97F4A7C15ull;
    x = (x ^ (x >> 30)) * 0xBF58476D1CE4E5B9ull;
    x = (x ^ (x >> 27)) * 0x94D049BB133111EBull;
    x ^= x >> 31;
  }
  return x ^ flip;
}

extern "C" __global__ void fill(ulonglong2 *chunk, long long pairs, u64 first, long long random, u64 seed, u64 flip) {
  const long long i = blockIdx.x * (long long)blockDim.x + threadIdx.x;
  if (i >= pairs) return;
  const u64 word = first + 2 * i;
  chunk[i] = make_ulonglong2(pattern(word, random, seed, flip), pattern(word + 1, random, seed, flip));
}

// errors[0] counts the wrong words. The first `capacity` follow it, each as its number and what was read.
__device__ void record(u64 *errors, long long capacity, u64 word, u64 actual) {
  const u64 slot = atomicAdd(errors, 1ull);
  if (slot < capacity) {
    errors[1 + 2 * slot] = word;
    errors[2 + 2 * slot] = actual;
  }
}

extern "C" __global__ void verify(const ulonglong2 *chunk, long long pairs, u64 first, long long random, u64 seed,
                                  u64 flip, u64 *errors, long long capacity) {
  const long long i = blockIdx.x * (long long)blockDim.x + threadIdx.x;
  if (i >= pairs) return;
  const u64 word = first + 2 * i;
  const ulonglong2 found = chunk[i];
  if (found.x != pattern(word, random, seed, flip)) record(errors, capacity, word, found.x);
  if (found.y != pattern(word + 1, random, seed, flip)) record(errors, capacity, word + 1, found.y);
}
