#pragma once

#include <string>

#include "model/options.hpp"

namespace ksubset::cli {

struct ModelArguments {
  std::string input;
  std::string output;
  model::CompressOptions options;
  /// 0 is every core that the process may use.
  int threads = 0;
  bool json = false;
};

// These throw std::invalid_argument for arguments that do not go together.

void run_compress(const ModelArguments& arguments);
void run_decompress(const ModelArguments& arguments);
void run_inspect(const ModelArguments& arguments);

}  // namespace ksubset::cli
