find_package(ZLIB REQUIRED)

add_executable(fashion_mnist fashion_mnist.cpp)
target_link_libraries(fashion_mnist PRIVATE ksubset::ksubset ZLIB::ZLIB)
ksubset_program_options(fashion_mnist)

add_executable(quick_start quick_start.cpp)
target_link_libraries(quick_start PRIVATE ksubset::ksubset)
ksubset_program_options(quick_start)
