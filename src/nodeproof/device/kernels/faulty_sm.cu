// For the self-test only. Put before units.cu, it breaks one SM from the inside: one lane's results get a bit
// flipped, or, with no bit given, the whole SM dawdles.

__device__ unsigned int faulty_sm = ~0u, faulty_lane, faulty_bits;

extern "C" __global__ void plant(unsigned long long sm, unsigned long long lane, unsigned long long bits) {
  faulty_sm = sm, faulty_lane = lane, faulty_bits = bits;
}

__device__ unsigned int tap(unsigned int value) {
  unsigned int sm;
  asm("mov.u32 %0, %%smid;" : "=r"(sm));
  if (sm != faulty_sm) return value;
  if (!faulty_bits) __nanosleep(4000);
  return threadIdx.x == faulty_lane ? value ^ faulty_bits : value;
}

#define TAP(value) tap(value)
