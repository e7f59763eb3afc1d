// What a CUDA kernel needs in order to compile as ordinary C++.
#include <assert.h>
#include <math.h>
#include <stddef.h>
#include <stdlib.h>
#include <string.h>

#include <limits>
#include <tuple>
#include <type_traits>
#include <utility>

#define __global__
#define __device__
#define __host__
#define __constant__
#define __forceinline__ inline
#define __launch_bounds__(...)
#define __shared__ static  // blocks run one after another
#define fmaf(a, b, c) ((a) * (b) + (c))  // a call to the library's would double a convolution's time
#define CUDART_INF INFINITY
#define CUDART_INF_F INFINITY
#define CUDART_NAN NAN
#define CUDART_NAN_F NAN

struct Dimensions { unsigned x, y, z; };
extern "C" Dimensions threadIdx, blockIdx, blockDim, gridDim;  // these six are in threads.cpp
extern "C" void __syncthreads();
extern "C" void __syncwarp();

template <class A, class B> auto min(A a, B b) { return b < a || a != a ? b : a; }
template <class A, class B> auto max(A a, B b) { return b > a || a != a ? b : a; }
template <class Real> Real rsqrt(Real x) { return 1 / sqrt(x); }
inline int __popc(unsigned bits) { return __builtin_popcount(bits); }
inline int __popcll(unsigned long long bits) { return __builtin_popcountll(bits); }
template <class T, class U> T atomicAdd(T* total, U term) { return std::exchange(*total, *total + term); }

namespace thrust {  // CuPy's headers mention complex numbers, which no test uses
template <class T> struct complex { T real() const; T imag() const; };
template <class T> T norm(const complex<T>&) { abort(); }
}
using thrust::complex;

template <class... Parameters, size_t... N>
void call_with(void (*kernel)(Parameters...), void** arguments, std::index_sequence<N...>) {
  kernel(*static_cast<std::remove_cv_t<Parameters>*>(arguments[N])...);
}
template <class... Parameters> void call_with(void (*kernel)(Parameters...), void** arguments) {
  call_with(kernel, arguments, std::index_sequence_for<Parameters...>());
}
template <class... Parameters> const int* sizes_of(void (*)(Parameters...)) {
  static const int sizes[] = {sizeof(Parameters)..., 0};
  return sizes;
}

#define EXPORT(kernel)                                                             \
  extern "C" void run_##kernel(void** arguments) { call_with(kernel, arguments); } \
  extern "C" const int* sizes_##kernel() { return sizes_of(kernel); }
