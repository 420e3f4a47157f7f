#pragma once

#include <gtest/gtest.h>

#include <functional>
#include <string>

namespace ksubset::test {

inline void expect_error(const std::function<void()>& call, const std::string& part) {
  try {
    call();
    ADD_FAILURE() << "no error; wanted one with: " << part;
  } catch (const std::exception& error) {
    EXPECT_NE(std::string(error.what()).find(part), std::string::npos)
        << "no \"" << part << "\" in: " << error.what();
  }
}

}  // namespace ksubset::test
