// Convolutions. An image has any strides; results are channels-last, and filters are (y, x, input, output).

constexpr int TILE = 32;  // small, so that a batch of 32 still makes about a block for each of a large card's processors

// out = windows * filters + bias, then a ReLU if asked, as a matrix product that reads the windows in place.
// A block makes a TILE x TILE piece of (positions, outputs), four values a thread, and fetches the next slice of the
// sum while it works on the present one.
template <class C> __device__ void convolve(const float* image, const float* filters, const float* bias, float* out) {
  constexpr int DEPTH = C::HEIGHT * C::WIDTH * C::INPUTS, EACH = TILE * TILE / THREADS, ROW_STEP = THREADS / TILE;
  constexpr int COLUMN_TILES = (C::OUTPUTS + TILE - 1) / TILE;
  __shared__ float windows[TILE][TILE], weights[TILE][TILE];
  const int column = threadIdx.x % TILE, first_row = threadIdx.x / TILE;
  const long long first_position = (long long)(blockIdx.x / COLUMN_TILES) * TILE + first_row;
  const int output = blockIdx.x % COLUMN_TILES * TILE + column;

  long long corners[EACH];
  float sums[EACH], next_window[EACH], next_weight[EACH];
  for (int n = 0; n < EACH; ++n) {
    const long long position = (first_position + n * ROW_STEP) % C::POSITIONS;  // past the end: read, never stored
    corners[n] = position / (C::ROWS * C::COLUMNS) * C::SAMPLE_STRIDE + position / C::COLUMNS % C::ROWS * C::ROW_STRIDE +
                 position % C::COLUMNS * C::COLUMN_STRIDE;
    sums[n] = 0;
  }
  auto fetch = [&](int start) {
    const int k = start + column;
    const long long within = (long long)(k / (C::WIDTH * C::INPUTS)) * C::Y_STRIDE +
                             (long long)(k / C::INPUTS % C::WIDTH) * C::X_STRIDE + (long long)(k % C::INPUTS) * C::INPUT_STRIDE;
    for (int n = 0; n < EACH; ++n) {
      const int filter_row = start + first_row + n * ROW_STEP;
      next_window[n] = k < DEPTH ? image[corners[n] + within] : 0.f;
      next_weight[n] = filter_row < DEPTH && output < C::OUTPUTS ? filters[(long long)filter_row * C::OUTPUTS + output] : 0.f;
    }
  };

  fetch(0);
  for (int start = 0; start < DEPTH; start += TILE) {
    for (int n = 0; n < EACH; ++n) {
      windows[first_row + n * ROW_STEP][column] = next_window[n];
      weights[first_row + n * ROW_STEP][column] = next_weight[n];
    }
    __syncthreads();
    fetch(start + TILE);
    for (int k = 0; k < TILE; ++k)
      for (int n = 0; n < EACH; ++n) sums[n] += windows[first_row + n * ROW_STEP][k] * weights[k][column];
    __syncthreads();
  }

  for (int n = 0; n < EACH; ++n) {
    const long long position = first_position + n * ROW_STEP;
    if (position >= C::POSITIONS || output >= C::OUTPUTS) continue;
    const float value = sums[n] + (C::BIAS ? bias[output] : 0.f);
    out[position * C::OUTPUTS + output] = C::RELU && value < 0 ? 0.f : value;
  }
}

// The gradient of an image, from that of its windows, (positions, y, x, input). Each element gathers from the windows
// that cover it, so that no two threads write to one place.
template <class C> __device__ void add_up_windows(const float* windows, float* image) {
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
