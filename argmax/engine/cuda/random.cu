// The next SIZE numbers of a stream, as random_streams.py makes them. One block, which then counts the draw.
template <class C> __device__ void draw_uniform(unsigned long long* draws, double* out, unsigned long long seed) {
  const unsigned long long first = *draws * C::SIZE;
  for (int n = threadIdx.x; n < C::SIZE; n += THREADS) {
    unsigned long long bits = seed + (first + n) * 0x9E3779B97F4A7C15ULL;
    bits = (bits ^ (bits >> 30)) * 0xBF58476D1CE4E5B9ULL;
    bits = (bits ^ (bits >> 27)) * 0x94D049BB133111EBULL;
    out[n] = (double)((bits ^ (bits >> 31)) >> 11) / 9007199254740992.0;  // 2^53
  }
  __syncthreads();
  if (threadIdx.x == 0) ++*draws;
}
