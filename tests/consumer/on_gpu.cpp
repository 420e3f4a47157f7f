#include <ksubset/cuda/ksubset.hpp>

// Needs the installed headers and library, but no GPU.
int main() { return ksubset::gpu::workspace_bytes(8, 1000, 5) > 0 ? 0 : 1; }
