#include <iostream>
#include <ksubset/ksubset.hpp>
#include <vector>

int main() try {
  const Eigen::MatrixXf scores{{1, 2, 3, 4}};
  Eigen::MatrixXf gradient(1, 4);
  const std::vector<ksubset::Index> target{0};
  const double loss = ksubset::topk_loss(ksubset::view(scores), target, {.k = 2, .tau = 1.0},
                                         {.gradient = ksubset::view(gradient)});
  std::cout << "loss " << loss << ", gradient " << gradient << '\n';
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
