#pragma once

// Kinds of option that the subcommands share. CLI11 is slow to compile, so only main.cpp includes
// this file and those that use it.

#include <CLI/CLI.hpp>

#include "io/fields.hpp"
#include "io/reader.hpp"

namespace ksubset::cli {

/// An option whose text `store` takes, or refuses by returning false.
inline CLI::Option* add_value(CLI::App& command, const std::string& name, const std::string& type,
                              const std::string& help, const std::string& expected,
                              const std::function<bool(const std::string&)>& store) {
  const auto take = [=](const CLI::results_t& words) {
    if (store(words.back())) return true;
    throw std::invalid_argument(
        io::concat(name, " is ", io::quote(words.back()), ", but must be ", expected));
  };
  return command.add_option(name, CLI::callback_t(take), help)->type_name(type);
}

/// An empty word is most often a shell variable that was never set.
inline CLI::Option* add_text(CLI::App& command, const std::string& name, const std::string& type,
                             std::string& value, const std::string& help) {
  return add_value(command, name, type, help, "a name", [&value](const std::string& word) {
    value = word;
    return !word.empty();
  });
}

inline CLI::Option* add_real(CLI::App& command, const std::string& name, double& value,
                             const std::string& help) {
  return add_value(command, name, "X", help, "a number", [&value](const std::string& word) {
    const std::optional<double> number = io::parse_number(word, false);
    value = number.value_or(0);
    return number.has_value();
  });
}

/// In decimal: CLI11's own reads 010 as eight.
template <class Integer>
CLI::Option* add_integer(CLI::App& command, const std::string& name, Integer& value,
                         const std::string& help, Index least = INT64_MIN, Index most = INT64_MAX) {
  std::string expected = "a whole number";
  if (least != INT64_MIN) expected += io::concat(" from ", least);
  if (most != INT64_MAX) expected += io::concat(" to ", most);
  return add_value(command, name, "N", help, expected, [=, &value](const std::string& word) {
    const std::optional<Index> number = io::parse_integer(word);
    value = static_cast<Integer>(number.value_or(0));
    return number && *number >= least && *number <= most;
  });
}

/// `words` is their list as the help shows it: "a|b". `values` are in the same order.
template <class T>
CLI::Option* add_choice(CLI::App& command, const std::string& name, T& value,
                        const std::string& words, const std::vector<T>& values,
                        const std::string& help) {
  return add_value(command, name, words, help, words, [=, &value](const std::string& word) {
    io::FieldCursor known(words, '|');
    for (const T& candidate : values) {
      value = candidate;
      if (known.next() == word) return true;
    }
    return false;
  });
}

inline CLI::Option* add_list(CLI::App& command, const std::string& name,
                             std::vector<std::string>& values, const std::string& help) {
  const auto take = [&values](const CLI::results_t& words) {
    values = words;
    return true;
  };
  return command.add_option(name, CLI::callback_t(take), help)->type_name("NAME")->take_all();
}

/// What any text file may need. The options of a labels file start with --labels-.
inline void add_text_options(CLI::App& command, io::ReadOptions& options) {
  add_choice(command, options.flag("header"), options.header, "yes|no",
             {io::Choice::yes, io::Choice::no}, "Whether a text file names its columns");
  add_choice(command, options.flag("delimiter"), options.delimiter,
             "comma|semicolon|tab|space|pipe", {',', ';', '\t', ' ', '|'}, "What parts the fields");
  add_integer(command, options.flag("skip-lines"), options.skip_lines,
              "Lines to pass over at the top", 0);
  add_text(command, options.flag("encoding"), "NAME", options.encoding,
           "Such as windows-1252 or shift_jis (UTF-8 or Latin-1)");
}

inline void add_decimal(CLI::App& command, io::ReadOptions& options) {
  using enum io::Choice;
  add_choice(command, "--decimal", options.decimal_comma, "point|comma", {no, yes},
             "The decimal mark; the other may then part thousands");
}

inline void add_reading_options(CLI::App& command, io::ReadOptions& options) {
  using enum io::Choice;
  command.option_defaults()->group("Reading (asked for where a file has two readings)");
  add_text(command, "--tensor", "NAME", options.tensor, "Which tensor of a safetensors file");
  add_text_options(command, options);
  add_decimal(command, options);
  add_choice(command, "--totals", options.skip_totals, "skip|keep", {yes, no},
             "What to do with rows that may be totals");
  add_list(command, "--skip-column", options.skip_columns,
           "Leave this column out; may be repeated");
  add_list(command, "--keep-column", options.keep_columns,
           "Keep this column in, or with * all in doubt; may be repeated");
}

}  // namespace ksubset::cli
