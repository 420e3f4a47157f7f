#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "cli/pairing.hpp"
#include "io/reader.hpp"
#include "ksubset/loss/options.hpp"

namespace ksubset::cli {

enum class Device : std::uint8_t { cpu, cuda };

struct LossArguments {
  std::string scores;
  /// Its side column is --label-column.
  io::ReadOptions reading;
  std::string labels;
  io::ReadOptions labels_reading{io::Purpose::labels};
  Pairing pairing = Pairing::detect;
  /// Unless given it is 0, and labels that seem to count from 1 are refused.
  std::optional<Index> first_label;

  LossOptions loss;
  Device device = Device::cpu;
  /// 0 is every core that the process may use.
  int threads = 0;

  std::string grad;
  std::string per_row;
  bool json = false;
};

/// `ksubset loss`. Throws std::invalid_argument for arguments that do not go together.
void run_loss(const LossArguments& arguments);

}  // namespace ksubset::cli
