#pragma once

#include "io/safetensors.hpp"
#include "model/libraries.hpp"
#include "model/options.hpp"

namespace ksubset::model {

/// Whether `name` is `pattern`, or matches it as a shell would.
bool matches(const std::string& pattern, const std::string& name);

/// The record of a tensor whose bytes are `data`: pruned, quantised and coded as far as the options
/// and its kind allow. The decoded values never depend on the coding.
Bytes encode_tensor(const io::Tensor& tensor, Bytes data, const CompressOptions& options);

}  // namespace ksubset::model
