#include <gtest/gtest.h>

/// Exits with 77, which CTest reports as skipped, if nothing failed and nothing passed.
int main(int argc, char** argv) {
  testing::InitGoogleTest(&argc, argv);
  const int status = RUN_ALL_TESTS();
  return status == 0 && testing::UnitTest::GetInstance()->successful_test_count() == 0 ? 77
                                                                                       : status;
}
