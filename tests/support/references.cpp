#include <cstdlib>
#include <fstream>
#include <nlohmann/json.hpp>

#include "support/cases.hpp"

namespace ksubset::test {
namespace {

using nlohmann::json;

json cases_in(const std::string& file) {
  const char* moved_to = std::getenv("KSUBSET_SOURCE_DIR");
  std::ifstream in(std::string(moved_to != nullptr ? moved_to : KSUBSET_SOURCE_DIR) +
                   "/tests/data/" + file);
  return json::parse(in).at("cases");
}

/// JSON spells infinities as strings.
double real(const json& value) {
  return value.is_string() ? std::stod(value.get<std::string>()) : value.get<double>();
}

Doubles reals(const json& values) {
  Doubles result;
  for (const json& value : values) result.push_back(real(value));
  return result;
}

}  // namespace

std::vector<EspReference> esp_references() {
  std::vector<EspReference> cases;
  for (const json& c : cases_in("esp.json")) {
    cases.push_back({c.at("name"),
                     reals(c.at("x")),
                     c.at("k"),
                     reals(c.at("log_esp")),
                     reals(c.at("marginals")),
                     {}});
    for (const json& row : c.at("hessian")) cases.back().hessian.push_back(reals(row));
  }
  return cases;
}

std::vector<LossReference> loss_references() {
  std::vector<LossReference> cases;
  for (const json& c : cases_in("topk_loss.json")) {
    const LossOptions options{
        .k = c.at("k"), .tau = real(c.at("tau")), .alpha = real(c.at("alpha"))};
    cases.push_back({c.at("name"), reals(c.at("scores")), c.at("label"), options,
                     real(c.at("loss")), reals(c.at("gradient")), real(c.at("hard_loss"))});
  }
  return cases;
}

}  // namespace ksubset::test
