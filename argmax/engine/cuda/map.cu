// The kernels of a Map. The formula and its indexing are generated into Op, by map_kernel.py.

// Unlike fmaxf and fminf, these keep a NaN, as NumPy does.
template <class Real> __device__ Real maximum(Real a, Real b) { return a > b || a != a ? a : b; }
template <class Real> __device__ Real minimum(Real a, Real b) { return a < b || a != a ? a : b; }

// That number of a random stream, as random_streams.py makes it.
__device__ inline double splitmix(double number, double seed_high, double seed_low) {
  typedef unsigned long long Bits;
  Bits bits = ((Bits)seed_high << 32) + (Bits)seed_low + (Bits)number * 0x9E3779B97F4A7C15ULL;
  bits = (bits ^ (bits >> 30)) * 0xBF58476D1CE4E5B9ULL;
  bits = (bits ^ (bits >> 27)) * 0x94D049BB133111EBULL;
  return (double)((bits ^ (bits >> 31)) >> 11) / 9007199254740992.0;  // 2^53
}

template <class Op, class Real> __device__ Real combine(Real a, Real b) { return Op::IS_MAXIMUM ? maximum(a, b) : a + b; }

// A thread for each element.
template <class Op, class... Arrays> __device__ void elementwise(Arrays... arrays) {
  const typename Op::Index kept = (typename Op::Index)blockIdx.x * THREADS + threadIdx.x;
  if (kept < Op::KEPT) Op::assign(kept, arrays...);
}

// LANES neighbouring threads for each sum or maximum. They add up in a fixed order, so every run rounds alike.
template <class Op, class... Arrays> __device__ void summed(Arrays... arrays) {
  __shared__ typename Op::Real partial[THREADS];
  const int lane = threadIdx.x % Op::LANES;
  const typename Op::Index kept = (typename Op::Index)blockIdx.x * (THREADS / Op::LANES) + threadIdx.x / Op::LANES;
  typename Op::Real total = Op::start();
  if (kept < Op::KEPT)
    for (typename Op::Index term = lane; term < Op::SUMMED; term += Op::LANES)
      total = combine<Op>(total, Op::value(kept, term, arrays...));
  partial[threadIdx.x] = total;
  for (int half = Op::LANES / 2; half > 0; half /= 2) {
    __syncthreads();
    if (lane < half) partial[threadIdx.x] = combine<Op>(partial[threadIdx.x], partial[threadIdx.x + half]);
  }
  if (lane == 0 && kept < Op::KEPT) Op::store(kept, partial[threadIdx.x], arrays...);
}
