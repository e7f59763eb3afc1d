// The kernels of a Routine, whose statements are generated into Op by routine_kernel.py, and of a Take.

typedef long long Integer;

// These two choose as Python's min and max do, also where one argument is NaN.
template <class Number> __device__ Number smaller(Number a, Number b) { return b < a ? b : a; }
template <class Number> __device__ Number larger(Number a, Number b) { return b > a ? b : a; }

template <class Op, class... Arrays> __device__ void routine(Arrays... arrays) { Op::run(arrays...); }

// out[row] = source[indices[row]]. A thread copies one word of one row: the largest word that divides a row's size.
template <class C> __device__ void take_rows(void* out_bytes, int* indices, void* source_bytes) {
  auto out = (typename C::Word*)out_bytes, source = (typename C::Word*)source_bytes;
  const Integer at = (Integer)blockIdx.x * THREADS + threadIdx.x;
  if (at < C::WORDS) out[at] = source[(Integer)indices[at / C::ROW_WORDS] * C::ROW_WORDS + at % C::ROW_WORDS];
}
