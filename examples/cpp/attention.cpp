// A float32 attention kernel, and the two loops in which it answers goldref.
//
//   g++ -std=c++17 -O2 -o attention attention.cpp
//
// Live, so that goldref can make further calls to find a cause. `range`, `probe`, `diff` and `fuzz` take it too:
//
//   goldref check "exec:./attention --live" --op sdpa --format npy --features causal
//
// From an export, on a machine that has no Python:
//
//   goldref export cases --op sdpa --format npy --features causal
//   ./attention cases
//   goldref judge cases

#include <algorithm>
#include <cmath>
#include <iostream>
#include <sstream>

#include "json.h"
#include "npy.h"

// q [B, Hq, Lq, D], k [B, Hkv, Lk, D] and v [B, Hkv, Lk, Dv] give out [B, Hq, Lq, Dv], which starts as zeros.
void attention(const Tensor& q, const Tensor& k, const Tensor& v, float scale, bool causal, Tensor& out) {
  const long heads = q.shape[0] * q.shape[1], group = q.shape[1] / k.shape[1];
  const long queries = q.shape[2], keys = k.shape[2], dim = q.shape[3], value_dim = v.shape[3];
  std::vector<float> weights(keys);
  for (long head = 0; head < heads; ++head) {
    const float* head_k = &k.data[head / group * keys * dim];
    const float* head_v = &v.data[head / group * keys * value_dim];
    for (long i = 0; i < queries; ++i) {
      const float* query = &q.data[(head * queries + i) * dim];
      float* row = &out.data[(head * queries + i) * value_dim];
      const long visible = causal ? std::min(keys, i + 1 + keys - queries) : keys;

      float peak = -INFINITY, total = 0;
      for (long j = 0; j < visible; ++j) {
        float dot = 0;
        for (long d = 0; d < dim; ++d) dot += query[d] * scale * head_k[j * dim + d];
        weights[j] = dot;
        peak = std::max(peak, dot);
      }
      for (long j = 0; j < visible; ++j) total += weights[j] = std::exp(weights[j] - peak);
      for (long j = 0; j < visible; ++j) {
        for (long d = 0; d < value_dim; ++d) row[d] += weights[j] / total * head_v[j * value_dim + d];
      }
    }
  }
}

std::vector<long> shape_of(const Json& entry) {
  std::vector<long> shape;
  for (const Json& size : entry["shape"].items) shape.push_back(std::stol(size.text));
  return shape;
}

void answer(const std::string& folder, const Json& call) {
  const Json &inputs = call["inputs"], &options = call["options"], &output = call["outputs"]["out"];
  if (inputs.items.size() > 3 || options.find("window") || options.find("softcap")) {
    std::ofstream(folder + call["unsupported"].text) << "it has no mask, window, softcap or sinks";
    return;
  }
  auto read = [&](const char* name) { return read_npy(folder + inputs[name]["file"].text, shape_of(inputs[name])); };
  const bool causal = options.find("causal") && options["causal"].text == "true";
  Tensor out(shape_of(output));
  attention(read("q"), read("k"), read("v"), std::stod(options["scale"].text), causal, out);
  write_npy(folder + output["file"].text, out);
}

// `head` is a manifest, or one live call.
void require_known(const Json& head) {
  if (head["version"].text != "1" || head["op"].text != "sdpa" || head["dtype"].text != "float32") {
    throw std::runtime_error("this program answers version 1 calls of sdpa in float32");
  }
}

void answer_export(const std::string& folder) {
  std::ifstream file(folder + "manifest.json");
  if (!file) throw std::runtime_error("cannot open " + folder + "manifest.json");
  const Json manifest = read_json(file);
  require_known(manifest);
  // In order, and in one process: some cases look for what one call leaves behind for the next.
  for (const Json& call : manifest["calls"].items) answer(folder, call);
}

// Each line of standard input is a call, as in a manifest, with the folder that its paths are relative to.
void answer_live() {
  for (std::string line; std::getline(std::cin, line);) {
    std::istringstream text(line);
    const Json call = read_json(text);
    require_known(call);
    answer(call["folder"].text + "/", call);
    std::cout << "goldref done" << std::endl;  // With a flush, and only once the files are closed.
  }
}

int main(int argc, char** argv) try {
  if (argc != 2) throw std::runtime_error("give --live, or the folder that `goldref export` wrote");
  const std::string argument = argv[1];
  argument == "--live" ? answer_live() : answer_export(argument + "/");
} catch (const std::exception& error) {
  std::cerr << "attention: " << error.what() << "\n";
  return 2;
}
