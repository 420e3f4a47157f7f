// io::read_json on Python's own parser, so that building the package takes no JSON library.

#include <nanobind/nanobind.h>

#include "io/json.hpp"

namespace ksubset::io {
namespace {

namespace nb = nanobind;

/// safetensors' own parser stops here too.
constexpr int kDeepestJson = 128;

struct NotJson {};

std::string utf8_of(nb::handle text) {
  Py_ssize_t size = 0;
  const char* bytes = PyUnicode_AsUTF8AndSize(text.ptr(), &size);
  if (bytes == nullptr) throw nb::python_error();  // Half a surrogate pair.
  return {bytes, static_cast<std::size_t>(size)};
}

/// An object comes as a tuple of pairs, which keeps a key that is there twice.
void replay_json(nb::handle value, int depth, JsonEvents& events) {
  if (depth > kDeepestJson) throw NotJson();
  if (PyTuple_Check(value.ptr())) {
    events.start_object();
    for (const nb::handle pair : value) {
      events.key(utf8_of(PyTuple_GetItem(pair.ptr(), 0)));
      replay_json(PyTuple_GetItem(pair.ptr(), 1), depth + 1, events);
    }
    events.end();
  } else if (PyList_Check(value.ptr())) {
    events.start_array();
    for (const nb::handle item : value) replay_json(item, depth + 1, events);
    events.end();
  } else if (PyUnicode_Check(value.ptr())) {
    events.string(utf8_of(value));
  } else if (std::uint64_t number = 0;
             PyLong_CheckExact(value.ptr()) && nb::try_cast(value, number)) {
    events.whole_number(number);
  } else {
    events.other();
  }
}

}  // namespace

std::optional<Index> read_json(std::string_view text, JsonEvents& events) {
  const nb::gil_scoped_acquire locked;
  try {
    const nb::module_ builtins = nb::module_::import_("builtins");
    // Python would take NaN and Infinity, which are not JSON. `int` refuses them.
    const nb::object document = nb::module_::import_("json").attr("loads")(
        nb::bytes(text.data(), text.size()).attr("decode")(),
        nb::arg("object_pairs_hook") = builtins.attr("tuple"),
        nb::arg("parse_constant") = builtins.attr("int"));
    replay_json(document, 0, events);
    return std::nullopt;
  } catch (const nb::python_error& error) {
    if (!error.matches(PyExc_ValueError) && !error.matches(PyExc_RecursionError)) throw;
    // The position counts characters, and only some of these errors have one.
    return nb::cast<Index>(nb::getattr(error.value(), "pos", nb::int_(0))) + 1;
  } catch (const NotJson&) {
    return 1;
  }
}

}  // namespace ksubset::io
