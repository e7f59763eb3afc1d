// A replay in the GPU's memory. host_sampler.py and sum_tree.py do the same in NumPy, and explain it.
// All kernels but the last run as one block: a batch is small, and its threads must wait for each other.

constexpr int FAN = 32;

// The fields of Layout.row. The two masks follow them.
template <class C> struct Row {
  long long frames_before;
  int observation[C::STACK], next_observation[C::STACK];
  int action;
  float reward, continues;
  int following, back;
  __device__ const bool* mask() const { return (const bool*)(&back + 1); }
  __device__ const bool* next_mask() const { return mask() + C::MASK_SIZE; }
};

template <class C> __device__ const Row<C>& row_at(const unsigned char* table, int row) {
  return *(const Row<C>*)(table + (long long)row * C::ROW_BYTES);
}

// Where a level of the sum tree begins, as level_starts gives it. Level LEVELS is the root.
template <class C> __device__ long long level_start(int level) {
  long long start = 0, size = ((long long)C::ROWS + FAN - 1) / FAN * FAN;
  for (; level > 0; --level, size = (size + FAN * FAN - 1) / (FAN * FAN) * FAN) start += size;
  return start;
}

__device__ inline double sum_of(const double* values, int count) {
  double total = 0;
  for (int n = 0; n < count; ++n) total += values[n];
  return total;
}

// Sum afresh all nodes above these leaves. Threads that share a node write the same value to it.
template <class C> __device__ void mend_tree(double* tree, const int* leaves, int count) {
  long long span = FAN;
  for (int level = 1; level <= C::LEVELS; ++level, span *= FAN) {
    __syncthreads();
    for (int n = threadIdx.x; n < count; n += THREADS) {
      const long long node = leaves[n] / span;
      tree[level_start<C>(level) + node] = sum_of(tree + level_start<C>(level - 1) + node * FAN, FAN);
    }
  }
}

template <class C> __device__ double sum_before(const double* tree, int leaf) {
  double total = 0;
  for (int level = 0; level < C::LEVELS; ++level, leaf /= FAN)
    total += sum_of(tree + level_start<C>(level) + leaf / FAN * FAN, leaf % FAN);
  return total;
}

// The leaf in which the running sum passes `mass`. If rounding carries it past them all, the last that is not 0.
template <class C> __device__ int find_leaf(const double* tree, double mass) {
  int node = 0;
  for (int level = C::LEVELS - 1; level >= 0; --level) {
    const double* children = tree + level_start<C>(level) + (long long)node * FAN;
    int place = 0;
    double before = 0, running = 0;
    for (int n = 0; n < FAN; ++n) {
      if (children[n] > 0 && running <= mass) place = n, before = running;
      running += children[n];
    }
    mass -= before;
    node = node * FAN + place;
  }
  return node;
}

// Take in rows that the host has changed. `changes` is their numbers, their kinds, and then their bytes.
enum Change { LINKED, NEW, EVICTED };
template <class C>
__device__ void take_changes(unsigned char* table, double* tree, double* highest, int* extent, unsigned char* changes,
                             int count, int oldest, int size) {
  const int *rows = (const int*)changes, *kinds = rows + C::MOST_CHANGES;
  const long long* words = (const long long*)(kinds + C::MOST_CHANGES);
  constexpr int WORDS = C::ROW_BYTES / 8;
  for (int n = threadIdx.x; n < count * WORDS; n += THREADS)
    ((long long*)table)[(long long)rows[n / WORDS] * WORDS + n % WORDS] = words[n];
  if (threadIdx.x == 0) extent[0] = oldest, extent[1] = size;
  if (!C::LEVELS) return;
  for (int n = threadIdx.x; n < count; n += THREADS)
    if (kinds[n] != LINKED) tree[rows[n]] = kinds[n] == NEW ? *highest : 0;
  mend_tree<C>(tree, rows, count);
}

// The samples of a batch that are drawn as sample n is: from the demonstrations, from the agent's steps, or from both.
template <class C> struct Group {
  int start, stop;
  bool demos, own;
  __device__ Group(int n, int size) {
    const bool is_split = C::DEMOS_IN_A_BATCH >= 0 && size > 0;
    demos = !is_split || n < C::DEMOS_IN_A_BATCH;
    own = !is_split || !demos;
    start = demos ? 0 : C::DEMOS_IN_A_BATCH;
    stop = own ? C::BATCH : C::DEMOS_IN_A_BATCH;
  }
};

template <class C> __device__ int choose_row(int n, double uniform, const double* tree, int oldest, int size) {
  const Group<C> group(n, size);
  const double demos = C::LEVELS ? sum_before<C>(tree, C::DEMO_ROWS) : C::DEMO_ROWS;
  const double total = C::LEVELS ? tree[level_start<C>(C::LEVELS)] : C::DEMO_ROWS + size;
  const double low = group.demos ? 0 : demos, high = group.own ? total : demos;
  if (C::LEVELS) return find_leaf<C>(tree, low + (n - group.start + uniform) / (group.stop - group.start) * (high - low));
  const long long place = (long long)low + (long long)(uniform * (high - low));
  return place < C::DEMO_ROWS ? place : C::DEMO_ROWS + (oldest + place - C::DEMO_ROWS) % (C::ROWS - C::DEMO_ROWS);
}

// Fill in all of a batch but its frames, whose places go to `slots`: the observations', then the next observations'.
template <class C>
__device__ void draw_steps(unsigned char* table, double* tree, int* extent, double* uniform, float* beta, int* horizons,
                           int* slots, int* rows, int* actions, float* is_demo, float* weights, float* rewards,
                           float* discounts, bool* masks, bool* next_masks) {
  for (int n = threadIdx.x; n < C::BATCH; n += THREADS) {
    rows[n] = choose_row<C>(n, uniform[n], tree, extent[0], extent[1]);
    const Row<C>& first = row_at<C>(table, rows[n]);
    actions[n] = first.action;
    is_demo[n] = rows[n] < C::DEMO_ROWS;
    for (int k = 0; k < C::STACK; ++k) slots[n * C::STACK + k] = first.observation[k];
    for (int k = 0; k < C::MASK_SIZE; ++k) masks[n * C::MASK_SIZE + k] = first.mask()[k];

    for (int h = 0, at = n; h < C::HORIZONS; ++h, at += C::BATCH) {
      const Row<C>* last = &first;
      float reward = first.reward, discount = (float)C::GAMMA * first.continues;
      for (int length = 1; length < horizons[h] && last->following >= 0; ++length) {
        last = &row_at<C>(table, last->following);
        reward += discount * last->reward;
        discount *= (float)C::GAMMA * last->continues;
      }
      rewards[at] = reward;
      discounts[at] = discount;
      for (int k = 0; k < C::STACK; ++k) slots[(C::BATCH + at) * C::STACK + k] = last->next_observation[k];
      for (int k = 0; k < C::MASK_SIZE; ++k) next_masks[at * C::MASK_SIZE + k] = last->next_mask()[k];
    }
  }
  if (!C::LEVELS) return;
  __syncthreads();
  for (int n = threadIdx.x; n < C::BATCH; n += THREADS) {
    const Group<C> group(n, extent[1]);
    double lowest = tree[rows[n]];
    for (int other = group.start; other < group.stop; ++other) lowest = fmin(lowest, tree[rows[other]]);
    weights[n] = pow(lowest / tree[rows[n]], (double)*beta);
  }
}

// `priorities` is scratch space for a batch. Of two samples of one row, the later counts.
template <class C> __device__ void prioritize(double* tree, double* highest, double* priorities, int* rows, float* errors) {
  for (int n = threadIdx.x; n < C::BATCH; n += THREADS) {
    const double error = fabs((double)errors[n]);
    priorities[n] = pow((error < 1e300 ? error : 0) + (rows[n] < C::DEMO_ROWS ? C::DEMO_BONUS : C::BONUS), C::ALPHA);
    bool is_last = true;
    for (int later = n + 1; later < C::BATCH; ++later) is_last &= rows[later] != rows[n];
    if (is_last) tree[rows[n]] = priorities[n];
  }
  mend_tree<C>(tree, rows, C::BATCH);
  if (threadIdx.x == 0)
    for (int n = 0; n < C::BATCH; ++n) *highest = fmax(*highest, priorities[n]);
}

// A thread copies one word of one frame: the largest word that divides a frame's size.
template <class C, class Word> __device__ void gather_frames(Word* frames, int* slots, Word* now, Word* later) {
  constexpr long long WORDS = C::FRAME_BYTES / sizeof(Word), WORDS_NOW = WORDS * C::BATCH * C::STACK;
  const long long at = (long long)blockIdx.x * THREADS + threadIdx.x;
  if (at >= WORDS_NOW * (1 + C::HORIZONS)) return;
  (at < WORDS_NOW ? now[at] : later[at - WORDS_NOW]) = frames[slots[at / WORDS] * WORDS + at % WORDS];
}
