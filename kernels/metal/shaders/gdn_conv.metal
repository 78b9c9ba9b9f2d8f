// The depthwise causal conv of the Gated DeltaNet layer, then SiLU. The host lists the rows under each token's taps.
//
// Grid: a thread per element of the output.

#include "gdn.h"

template <typename T>
[[kernel]] void gdn_conv(
    const device T* rows,  // [R, C]
    const device int* sources,  // [T, W]
    const device T* w,  // [C, W]
    const constant long& tokens,
    const constant int& channels,
    const constant int& width,
    device T* out,  // [T, C]
    uint3 thread_position_in_grid [[thread_position_in_grid]]) {
  const long token = long(thread_position_in_grid.x) / channels;
  const long channel = long(thread_position_in_grid.x) % channels;
  if (token >= tokens) {
    return;
  }
  float sum = 0.0f;
  for (int tap = 0; tap < width; ++tap) {
    const long row = long(sources[token * width + tap]);
    sum = fma(float(w[channel * width + tap]), float(rows[row * channels + channel]), sum);
  }
  out[token * channels + channel] = T(sum * logistic(sum));
}
