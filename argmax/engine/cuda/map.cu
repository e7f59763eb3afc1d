// The kernels of a Map. The formula and its indexing are generated into Op, by map_kernel.py.

// Unlike fmaxf and fminf, these keep a NaN, as NumPy does.
template <class Real> __device__ Real maximum(Real a, Real b) { return a > b || a != a ? a : b; }
template <class Real> __device__ Real minimum(Real a, Real b) { return a < b || a != a ? a : b; }

// A thread for each element.
template <class Op, class... Arrays> __device__ void elementwise(Arrays... arrays) {
  const typename Op::Index kept = (typename Op::Index)blockIdx.x * THREADS + threadIdx.x;
  if (kept < Op::KEPT) Op::assign(kept, arrays...);
}

// LANES neighbouring threads for each result. They add up in a fixed order, so every run rounds alike.
template <class Op, class... Arrays> __device__ void summed(Arrays... arrays) {
  __shared__ typename Op::Real partial[THREADS];
  const int lane = threadIdx.x % Op::LANES;
  const typename Op::Index kept = (typename Op::Index)blockIdx.x * (THREADS / Op::LANES) + threadIdx.x / Op::LANES;
  typename Op::Real total = 0;
  if (kept < Op::KEPT)
    for (typename Op::Index term = lane; term < Op::SUMMED; term += Op::LANES) total += Op::value(kept, term, arrays...);
  partial[threadIdx.x] = total;
  for (int half = Op::LANES / 2; half > 0; half /= 2) {
    __syncthreads();
    if (lane < half) partial[threadIdx.x] += partial[threadIdx.x + half];
  }
  if (lane == 0 && kept < Op::KEPT) Op::store(kept, partial[threadIdx.x], arrays...);
}
