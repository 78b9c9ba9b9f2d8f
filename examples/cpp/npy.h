// float32 .npy files as goldref writes them, in C order, on a little-endian machine.
#pragma once

#include <fstream>
#include <functional>
#include <numeric>
#include <stdexcept>
#include <string>
#include <vector>

struct Tensor {
  std::vector<long> shape;
  std::vector<float> data;

  explicit Tensor(const std::vector<long>& sizes)
      : shape(sizes), data(std::accumulate(sizes.begin(), sizes.end(), 1L, std::multiplies<long>())) {}

  long bytes() const { return data.size() * sizeof(float); }
};

// The manifest gives the shape and the dtype, and the data end the file, so the header need not be parsed.
inline Tensor read_npy(const std::string& path, const std::vector<long>& shape) {
  Tensor tensor(shape);
  std::ifstream file(path, std::ios::binary);
  if (file.get() != 0x93) throw std::runtime_error("cannot read " + path + " as .npy; export with --format npy");
  file.seekg(-tensor.bytes(), std::ios::end).read(reinterpret_cast<char*>(tensor.data.data()), tensor.bytes());
  if (!file) throw std::runtime_error(path + " is truncated");
  return tensor;
}

inline void write_npy(const std::string& path, const Tensor& tensor) {
  std::string header = "{'descr': '<f4', 'fortran_order': False, 'shape': (";
  for (long size : tensor.shape) header += std::to_string(size) + ", ";
  header += ")}";
  header.append(63 - (10 + header.size()) % 64, ' ') += '\n';  // The data start at a multiple of 64 bytes.
  std::ofstream file(path, std::ios::binary);
  file.write("\x93NUMPY\1\0", 8).put(header.size() % 256).put(header.size() / 256) << header;
  file.write(reinterpret_cast<const char*>(tensor.data.data()), tensor.bytes());
  if (!file.flush()) throw std::runtime_error("cannot write " + path);
}
