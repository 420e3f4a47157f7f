#pragma once

#include <string>
#include <string_view>

#include "io/checksum.hpp"
#include "model/bytes.hpp"

namespace ksubset::test {

inline model::ByteSpan byte_span(std::string_view text) {
  return {reinterpret_cast<const std::uint8_t*>(text.data()), text.size()};
}

/// A safetensors file with this header.
std::string with_header(const std::string& header, const std::string& data = "");

/// A compressed model with its checksums made right, as far as its header can be read. What lies
/// behind them then meets the damage.
std::string resealed(std::string file);

/// Gives the bytes to every reader of models, and aborts if one misbehaves. Returns whether they
/// could be decompressed once resealed.
bool exercise_model(std::string_view bytes);

}  // namespace ksubset::test
