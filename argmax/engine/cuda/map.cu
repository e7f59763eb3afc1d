// The kernels of a Map. The formula and its indexing are generated into Op, by map_kernel.py.

// Unlike fmaxf and fminf, these keep a NaN, as NumPy does.
template <class Real> __device__ Real maximum(Real a, Real b) { return a > b || a != a ? a : b; }
template <class Real> __device__ Real minimum(Real a, Real b) { return a < b || a != a ? a : b; }

// The value in [0, 1) at position `number` of a SplitMix64 random stream, as random_streams.py makes it.
__device__ inline double splitmix(double number, double seed_high, double seed_low) {
  typedef unsigned long long Bits;
  Bits bits = ((Bits)seed_high << 32) + (Bits)seed_low + (Bits)number * 0x9E3779B97F4A7C15ULL;
  bits = (bits ^ (bits >> 30)) * 0xBF58476D1CE4E5B9ULL;
  bits = (bits ^ (bits >> 27)) * 0x94D049BB133111EBULL;
  return (double)((bits ^ (bits >> 31)) >> 11) / 9007199254740992.0;  // 2^53
}

template <class Op, class Real> __device__ Real combine(Real a, Real b) { return Op::IS_MAXIMUM ? maximum(a, b) : a + b; }

// Computes a map that reduces no axis, with a thread for each element.
template <class Op, class... Arrays> __device__ void elementwise(Arrays... arrays) {
  const typename Op::Index kept = (typename Op::Index)blockIdx.x * THREADS + threadIdx.x;
  if (kept < Op::KEPT) Op::assign(kept, arrays...);
}

// Computes a map that reduces: KEPT sums or maxima of SUMMED terms each. A team of TEAM_SIZE neighbouring threads shares
// each result, and adds up in a fixed order, so every run rounds alike.
template <class Op, class... Arrays> __device__ void reduce_axes(Arrays... arrays) {
  __shared__ typename Op::Real partial[THREADS];
  const int member = threadIdx.x % Op::TEAM_SIZE;
  const typename Op::Index kept = (typename Op::Index)blockIdx.x * (THREADS / Op::TEAM_SIZE) + threadIdx.x / Op::TEAM_SIZE;
  typename Op::Real total = Op::start();
  if (kept < Op::KEPT)
    for (typename Op::Index term = member; term < Op::SUMMED; term += Op::TEAM_SIZE)
      total = combine<Op>(total, Op::value(kept, term, arrays...));
  partial[threadIdx.x] = total;
  for (int half = Op::TEAM_SIZE / 2; half > 0; half /= 2) {
    __syncthreads();
    if (member < half) partial[threadIdx.x] = combine<Op>(partial[threadIdx.x], partial[threadIdx.x + half]);
  }
  if (member == 0 && kept < Op::KEPT) Op::store(kept, partial[threadIdx.x], arrays...);
}

// The first stage of a long reduction: each thread combines every PARTS-th term of one result, and writes that to
// partial, which is (KEPT, PARTS). Neighbouring threads read neighbouring memory: they take neighbouring results if
// those lie side by side in the operands, and otherwise neighbouring terms.
template <class Op, class... Arrays> __device__ void reduce_parts(typename Op::Real* partial, Arrays... arrays) {
  const int thread = blockIdx.x * THREADS + threadIdx.x;
  if (thread >= Op::KEPT * Op::PARTS) return;
  const int kept = Op::RESULTS_ARE_NEIGHBOURS ? thread % Op::KEPT : thread / Op::PARTS;
  const int part = Op::RESULTS_ARE_NEIGHBOURS ? thread / Op::KEPT : thread % Op::PARTS;
  typename Op::Real total = Op::start();
  for (typename Op::Index term = part; term < Op::SUMMED; term += Op::PARTS)
    total = combine<Op>(total, Op::value(kept, term, arrays...));
  partial[kept * Op::PARTS + part] = total;
}
