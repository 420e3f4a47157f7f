#include "io/json.hpp"

#include <nlohmann/json.hpp>

namespace ksubset::io {
namespace {

/// What nlohmann's parser expects of a listener.
struct JsonRelay {
  JsonEvents& events;
  std::optional<Index> stop;

  template <class... Wanted, class... Given>
  bool relay(void (JsonEvents::*event)(Wanted...), const Given&... values) {
    (events.*event)(values...);
    return true;
  }

  bool start_object(std::size_t /*size*/) { return relay(&JsonEvents::start_object); }
  bool start_array(std::size_t /*size*/) { return relay(&JsonEvents::start_array); }
  bool end_object() { return relay(&JsonEvents::end); }
  bool end_array() { return relay(&JsonEvents::end); }
  bool key(std::string& text) { return relay(&JsonEvents::key, text); }
  bool string(std::string& text) { return relay(&JsonEvents::string, text); }
  bool number_unsigned(std::uint64_t value) { return relay(&JsonEvents::whole_number, value); }
  bool null() { return relay(&JsonEvents::other); }
  bool boolean(bool /*value*/) { return null(); }
  bool number_integer(std::int64_t /*value*/) { return null(); }
  bool number_float(double /*value*/, const std::string& /*text*/) { return null(); }
  bool binary(nlohmann::json::binary_t& /*value*/) { return null(); }

  bool parse_error(std::size_t position, const std::string& /*token*/,
                   const nlohmann::json::exception& /*error*/) {
    stop = static_cast<Index>(position);
    return false;
  }
};

}  // namespace

std::optional<Index> read_json(std::string_view text, JsonEvents& events) {
  JsonRelay relay{events, std::nullopt};
  nlohmann::json::sax_parse(text, &relay);
  return relay.stop;
}

}  // namespace ksubset::io
