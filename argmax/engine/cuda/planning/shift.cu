// The kernel of a ShiftImages: each sample's images are moved by its own corner, and their edges are repeated.

__device__ inline int within_image(int position, int size) {
  return position < 0 ? 0 : position < size ? position : size - 1;
}

// A thread copies one element. The images lie as (sample, plane, y, x, element of a pixel).
template <class C, class Element> __device__ void shift_images(Element* out, Element* source, int* top, int* left) {
  const long long at = (long long)blockIdx.x * THREADS + threadIdx.x;
  if (at >= C::ELEMENTS) return;
  const long long sample = at / C::SAMPLE;
  const int place = at - sample * C::SAMPLE;
  const int x = place / (int)C::PIXEL % (int)C::WIDTH;
  const int y = place / (int)(C::PIXEL * C::WIDTH) % (int)C::HEIGHT;
  const int down = within_image(y + top[sample] - C::MOST, C::HEIGHT) - y;
  const int across = within_image(x + left[sample] - C::MOST, C::WIDTH) - x;
  out[at] = source[at + (down * C::WIDTH + across) * C::PIXEL];
}
