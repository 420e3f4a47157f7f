#pragma once

#include <memory>
#include <vector>

#include "python/binding/core/array.hpp"

namespace ksubset::python {

/// A NumPy vector that takes the items over.
template <class T>
nb::ndarray<nb::numpy, T> owned_array(std::vector<T> items) {
  auto held = std::make_unique<std::vector<T>>(std::move(items));
  held->reserve(1);  // An array must have an address.
  const nb::capsule owner(held.get(),
                          [](void* data) noexcept { delete static_cast<std::vector<T>*>(data); });
  std::vector<T>& owned = *held.release();
  return {owned.data(), {owned.size()}, owner};
}

}  // namespace ksubset::python
