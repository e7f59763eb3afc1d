// Convolutions. An image has any strides; results are channels-last, and filters are (y, x, input, output).

constexpr int TILE = 32;  // small, so that a batch of 32 still makes about a block for each of a large card's processors
constexpr int SLICE = 64;  // terms of the sum that are in shared memory at a time
constexpr int PATCH = 4;   // a thread keeps PATCH x PATCH sums, so that it uses each value that it reads four times

// out = windows * filters + bias, then a ReLU if asked, as a matrix product that reads the windows in place.
// A block makes a TILE x TILE piece of (positions, outputs). Its threads form teams, each of which covers that piece
// and takes its share of every slice. They fetch the next slice while they work on the present one.
template <class C> __device__ void convolve(const float* image, const float* filters, const float* bias, float* out) {
  constexpr int DEPTH = C::HEIGHT * C::WIDTH * C::INPUTS, COLUMN_TILES = (C::OUTPUTS + TILE - 1) / TILE;
  constexpr int SIDE = TILE / PATCH, TEAMS = THREADS / (SIDE * SIDE), SHARE = SLICE / TEAMS;
  constexpr int EACH = TILE * SLICE / THREADS, WINDOW_STEP = THREADS / SLICE, ROW_STEP = THREADS / TILE;
  struct alignas(16) Shared {
    float windows[TILE][SLICE + 4];  // padded, so that neighbouring rows lie in different banks
    float weights[SLICE][TILE];
    float sums[TEAMS][TILE][TILE];
  };
  __shared__ Shared shared;
  const long long first_position = (long long)(blockIdx.x / COLUMN_TILES) * TILE;
  const int term = threadIdx.x % SLICE, first_window = threadIdx.x / SLICE;
  const int column = threadIdx.x % TILE, first_row = threadIdx.x / TILE;
  const int output = blockIdx.x % COLUMN_TILES * TILE + column;

  const float* corners[EACH];
  for (int n = 0; n < EACH; ++n) {
    const auto position = (decltype(C::POSITIONS))(first_position + first_window + n * WINDOW_STEP) % C::POSITIONS;
    corners[n] = image + (long long)(position / (C::ROWS * C::COLUMNS)) * C::SAMPLE_STRIDE +  // past the end: never stored
                 (long long)(position / C::COLUMNS % C::ROWS) * C::ROW_STRIDE +
                 (long long)(position % C::COLUMNS) * C::COLUMN_STRIDE;
  }
  float next_window[EACH], next_weight[EACH];
  auto fetch = [&](int start) {
    const int k = start + term;
    const long long within = (long long)(k / (C::WIDTH * C::INPUTS)) * C::Y_STRIDE +
                             (long long)(k / C::INPUTS % C::WIDTH) * C::X_STRIDE + (long long)(k % C::INPUTS) * C::INPUT_STRIDE;
    for (int n = 0; n < EACH; ++n) {
      const int filter_row = start + first_row + n * ROW_STEP;
      next_window[n] = k < DEPTH ? corners[n][within] : 0.f;
      next_weight[n] = filter_row < DEPTH && output < C::OUTPUTS ? filters[(long long)filter_row * C::OUTPUTS + output] : 0.f;
    }
  };

  const int team = threadIdx.x / (SIDE * SIDE), top = threadIdx.x / SIDE % SIDE, left = threadIdx.x % SIDE * PATCH;
  float sums[PATCH][PATCH] = {};
  fetch(0);
#pragma unroll 1
  for (int start = 0; start < DEPTH; start += SLICE) {
    for (int n = 0; n < EACH; ++n) {
      shared.windows[first_window + n * WINDOW_STEP][term] = next_window[n];
      shared.weights[first_row + n * ROW_STEP][column] = next_weight[n];
    }
    __syncthreads();
    fetch(start + SLICE);
#pragma unroll
    for (int k = 0; k < SHARE; ++k)
      for (int i = 0; i < PATCH; ++i)
        for (int j = 0; j < PATCH; ++j)
          sums[i][j] = fmaf(shared.windows[top + i * SIDE][team * SHARE + k], shared.weights[team * SHARE + k][left + j], sums[i][j]);
    __syncthreads();
  }

  for (int i = 0; i < PATCH; ++i)
    for (int j = 0; j < PATCH; ++j) shared.sums[team][top + i * SIDE][left + j] = sums[i][j];
  __syncthreads();
  for (int row = first_row; row < TILE; row += ROW_STEP) {
    if (first_position + row >= C::POSITIONS || output >= C::OUTPUTS) continue;
    float value = C::BIAS ? bias[output] : 0.f;
    for (int n = 0; n < TEAMS; ++n) value += shared.sums[n][row][column];
    out[(first_position + row) * C::OUTPUTS + output] = C::RELU && value < 0 ? 0.f : value;
  }
}

// Computes an image's gradient from its windows' gradients, which are (positions, y, x, input). Each element gathers
// from the windows that cover it, so that no two threads write to one place.
template <class C> __device__ void col2im(const float* windows, float* image) {
  const long long element = (long long)blockIdx.x * THREADS + threadIdx.x;
  if (element >= C::ELEMENTS) return;
  const int input = element % C::INPUTS, x = element / C::INPUTS % C::IMAGE_WIDTH;
  const int y = element / (C::INPUTS * C::IMAGE_WIDTH) % C::IMAGE_HEIGHT;
  const long long sample = element / (C::INPUTS * C::IMAGE_WIDTH) / C::IMAGE_HEIGHT;
  float total = 0;
  for (int i = 0; i < C::HEIGHT; ++i) {
    const int top = y - i * C::Y_DILATION;
    if (top < 0 || top % C::Y_STEP || top / C::Y_STEP >= C::ROWS) continue;
    for (int j = 0; j < C::WIDTH; ++j) {
      const int left = x - j * C::X_DILATION;
      if (left < 0 || left % C::X_STEP || left / C::X_STEP >= C::COLUMNS) continue;
      const long long position = (sample * C::ROWS + top / C::Y_STEP) * C::COLUMNS + left / C::X_STEP;
      total += windows[((position * C::HEIGHT + i) * C::WIDTH + j) * C::INPUTS + input];
    }
  }
  image[element] = total;
}
