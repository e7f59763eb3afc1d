// Matrix products of the sizes that a small batch makes. An operand may be any strided view, such as an image's windows.
// product_kernel.py generates each one's indexing into C::A and C::B. `outer` is a row of A or a column of B.

constexpr int TILE = 32;  // a block makes TILE x TILE results
constexpr int PATCH = 4;  // a thread keeps PATCH x PATCH sums, so that it uses each value that it reads four times
constexpr int SIDE = TILE / PATCH, TEAMS = THREADS / (SIDE * SIDE);

// Takes slices of one operand to shared memory, through registers. Neighbouring threads read neighbouring addresses.
template <class C, class M> struct Slices {
  static constexpr int WIDTH = M::ALONG_DEPTH ? C::SLICE : TILE, HEIGHT = M::ALONG_DEPTH ? TILE : C::SLICE;
  static constexpr int STEP = THREADS / WIDTH, EACH = HEIGHT / STEP;
  typedef float Shared[HEIGHT][WIDTH + 4];  // padded, so that neighbouring rows lie in different banks

  const float* source;
  const int row = threadIdx.x / WIDTH, column = threadIdx.x % WIDTH;
  typename C::Index starts[EACH];
  float values[EACH];

  __device__ Slices(const float* source, typename C::Index first) : source(source) {
    for (int n = 0; n < EACH; ++n) starts[n] = M::outer(first + (M::ALONG_DEPTH ? row + n * STEP : column));
  }
  __device__ void fetch(typename C::Index first) {
    for (int n = 0; n < EACH; ++n) {
      const auto k = first + (M::ALONG_DEPTH ? column : row + n * STEP);
      values[n] = k < C::DEPTH ? source[starts[n] + M::inner(k)] : 0.f;
    }
  }
  __device__ void put(Shared& shared) const {
    for (int n = 0; n < EACH; ++n) shared[row + n * STEP][column] = values[n];
  }
  // The n-th outer index of a patch. Either way, a thread can read four values at a time.
  static __device__ int of_patch(int patch, int n) { return M::ALONG_DEPTH ? patch + n * SIDE : patch * PATCH + n; }
  static __device__ float at(const Shared& shared, int outer, int k) {
    return M::ALONG_DEPTH ? shared[outer][k] : shared[k][outer];
  }
};

template <class C> __device__ float finished(float sum, const float* bias, typename C::Index column) {
  const float value = C::BIAS ? sum + bias[column] : sum;
  return C::RELU && value < 0 ? 0.f : value;
}

// out = a @ b + bias, then a ReLU if asked. With more than one part, `out` gets each part of the sum by itself.
// A block's threads form teams. Each team covers the tile, and takes its share of every slice of the sum.
template <class C> __device__ void multiply(const float* a, const float* b, const float* bias, float* out) {
  typedef typename C::Index Index;
  typedef Slices<C, typename C::A> A;
  typedef Slices<C, typename C::B> B;
  constexpr Index ACROSS = (C::COLUMNS + TILE - 1) / TILE, DOWN = (C::ROWS + TILE - 1) / TILE;
  union alignas(16) Shared {
    struct { typename A::Shared a; typename B::Shared b; } slices;
    float sums[TEAMS][TILE][TILE + 8];
  };
  __shared__ Shared shared;
  const Index part = blockIdx.x / (ACROSS * DOWN), first_term = part * C::PART_DEPTH;
  const Index first_row = blockIdx.x / ACROSS % DOWN * TILE, first_column = blockIdx.x % ACROSS * TILE;
  const int team = threadIdx.x / (SIDE * SIDE), down = threadIdx.x / SIDE % SIDE, across = threadIdx.x % SIDE;

  A left(a, first_row);  // past the last row or column, the indexing wraps around, and the results are dropped
  B right(b, first_column);
  left.fetch(first_term), right.fetch(first_term);
  float sums[PATCH][PATCH] = {};
#pragma unroll 1
  for (Index done = C::SLICE; done <= C::PART_DEPTH; done += C::SLICE) {
    left.put(shared.slices.a), right.put(shared.slices.b);
    __syncthreads();
    if (done < C::PART_DEPTH) left.fetch(first_term + done), right.fetch(first_term + done);
#pragma unroll
    for (int n = 0; n < C::SLICE / TEAMS; ++n)
      for (int i = 0, k = team * (C::SLICE / TEAMS) + n; i < PATCH; ++i)
        for (int j = 0; j < PATCH; ++j)
          sums[i][j] += A::at(shared.slices.a, A::of_patch(down, i), k) * B::at(shared.slices.b, B::of_patch(across, j), k);
    __syncthreads();
  }

  for (int i = 0; i < PATCH; ++i)
    for (int j = 0; j < PATCH; ++j) shared.sums[team][A::of_patch(down, i)][B::of_patch(across, j)] = sums[i][j];
  __syncthreads();
  for (int i = threadIdx.x / TILE, j = threadIdx.x % TILE; i < TILE; i += THREADS / TILE) {
    const Index row = first_row + i, column = first_column + j;
    if (row >= C::ROWS || column >= C::COLUMNS) continue;
    float sum = 0;
    for (int n = 0; n < TEAMS; ++n) sum += shared.sums[n][i][j];
    out[(part * C::ROWS + row) * C::COLUMNS + column] = C::PARTS > 1 ? sum : finished<C>(sum, bias, column);
  }
}

// In a fixed order, so that every run rounds alike.
template <class C> __device__ void add_up_parts(const float* parts, const float* bias, float* out) {
  const int element = blockIdx.x * THREADS + threadIdx.x;
  if (element >= C::ROWS * C::COLUMNS) return;
  float sum = 0;
#pragma unroll
  for (int part = 0; part < C::PARTS; ++part) sum += parts[part * C::ROWS * C::COLUMNS + element];
  out[element] = finished<C>(sum, bias, element % C::COLUMNS);
}
