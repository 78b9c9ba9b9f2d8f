// Shared by the kernels of the Gated DeltaNet layer.

#include "common.h"

// No exponent is positive, so nothing overflows.
inline float logistic(float x) {
  const float falling = precise::exp(-abs(x));
  return (x < 0.0f ? falling : 1.0f) / (1.0f + falling);
}
