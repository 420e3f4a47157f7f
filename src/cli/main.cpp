// The command line of every subcommand. Only this file includes CLI11, which is slow to compile.

#include <CLI/CLI.hpp>

#include "cli/console.hpp"
#include "cli/loss_command.hpp"
#include "io/fields.hpp"
#include "io/output_file.hpp"

namespace ksubset::cli {
namespace {

constexpr int kFailed = 1;
constexpr int kMisused = 2;

/// An option whose text `store` takes, or refuses by returning false.
CLI::Option* add_value(CLI::App& command, const std::string& name, const std::string& type,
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
CLI::Option* add_text(CLI::App& command, const std::string& name, const std::string& type,
                      std::string& value, const std::string& help) {
  return add_value(command, name, type, help, "a name", [&value](const std::string& word) {
    value = word;
    return !word.empty();
  });
}

CLI::Option* add_real(CLI::App& command, const std::string& name, double& value,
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

CLI::Option* add_list(CLI::App& command, const std::string& name, std::vector<std::string>& values,
                      const std::string& help) {
  const auto take = [&values](const CLI::results_t& words) {
    values = words;
    return true;
  };
  return command.add_option(name, CLI::callback_t(take), help)->type_name("NAME")->take_all();
}

void add_reading_options(CLI::App& command, io::MatrixOptions& options) {
  using enum io::Choice;
  command.option_defaults()->group("Reading (detected unless given)");
  add_text(command, "--tensor", "NAME", options.tensor, "Which tensor of a safetensors file");
  add_choice(command, "--header", options.header, "yes|no", {yes, no},
             "Whether a text file names its columns");
  add_choice(command, "--delimiter", options.delimiter, "comma|semicolon|tab|space|pipe",
             {',', ';', '\t', ' ', '|'}, "What parts the fields");
  add_choice(command, "--decimal", options.decimal_comma, "point|comma", {no, yes},
             "The decimal mark");
  add_integer(command, "--skip-lines", options.skip_lines, "Lines to pass over at the top", 0);
  add_list(command, "--skip-column", options.skip_columns,
           "Leave this column out; may be repeated");
  add_list(command, "--keep-column", options.keep_columns, "Keep this column in; may be repeated");
}

void add_loss(CLI::App& app, LossArguments& arguments) {
  CLI::App& command =
      *app.add_subcommand("loss", "The top-k loss and accuracy of a classifier's scores");
  command.callback([&arguments] { run_loss(arguments); });
  command.footer("Example: ksubset loss scores.npy --labels labels.npy -k 5 --grad grad.npy");
  add_text(command, "SCORES", "FILE", arguments.scores,
           "A row of scores an example: .npy, safetensors, CSV or TSV; - is standard input")
      ->required();

  command.option_defaults()->group("Labels (class indices from 0, or names from the header)");
  CLI::Option* labels =
      add_text(command, "--labels", "FILE", arguments.labels, "A file with a label for each row");
  add_text(command, "--label-column", "NAME", arguments.reading.side_column,
           "Or a column of SCORES (name, or position from 1), or a tensor in it");
  add_text(command, "--labels-name", "NAME", arguments.labels_name,
           "Which column or tensor of the labels file")
      ->needs(labels);
  add_choice(command, "--labels-header", arguments.labels_header, "yes|no",
             {io::Choice::yes, io::Choice::no}, "Whether the labels file has a header")
      ->needs(labels);
  add_integer(command, "--ignore-index", arguments.loss.ignore_index,
              "The label that leaves a row out (-100)");

  command.option_defaults()->group("Loss");
  add_integer(command, "-k", arguments.loss.k, "How many guesses count (5)");
  add_real(command, "--tau", arguments.loss.tau, "The temperature, above 0 (1)");
  add_real(command, "--alpha", arguments.loss.alpha, "The margin, at least 0 (1)");
  add_choice(command, "--kind", arguments.loss.kind, "smooth|hard",
             {LossKind::smooth, LossKind::hard}, "Which loss (smooth)");
  add_choice(command, "--device", arguments.device, "cpu|cuda", {Device::cpu, Device::cuda},
             "Where it is worked out (cpu)");
  add_integer(command, "--threads", arguments.threads, "CPU threads (all cores)", 1, 1024);

  command.option_defaults()->group("Output");
  add_text(command, "--grad", "OUT.npy", arguments.grad, "Write the gradient of the mean loss");
  add_text(command, "--per-row", "OUT", arguments.per_row,
           "Write each row's loss: .npy, or with label and rank as CSV or .tsv");
  command.add_flag("--json", arguments.json, "Print the summary as JSON");

  add_reading_options(command, arguments.reading);
}

int run(int argc, char** argv) {
  CLI::App app("Choosing k of n: top-k losses on symmetric polynomials", "ksubset");
  app.set_version_flag("--version", "ksubset " KSUBSET_VERSION);
  app.get_formatter()->column_width(26);
  app.require_subcommand(0, 1);
  LossArguments loss;
  add_loss(app, loss);
  try {
    app.parse(argc, argv);
  } catch (const CLI::Success& request) {
    return app.exit(request);
  } catch (const CLI::ParseError& error) {
    throw std::invalid_argument(io::printable(error.what()) + "; see --help");
  }
  if (!app.get_subcommands().empty()) return 0;
  std::fputs(app.help().c_str(), stderr);
  return kMisused;
}

}  // namespace
}  // namespace ksubset::cli

int main(int argc, char** argv) {
  using namespace ksubset::cli;
  ksubset::io::remove_unfinished_outputs_on_signals();
  try {
    return run(argc, argv);
  } catch (const std::invalid_argument& error) {
    tell("error", error.what());
    return kMisused;
  } catch (const std::bad_alloc&) {
    std::fputs("ksubset: error: out of memory\n", stderr);
  } catch (const std::exception& error) {
    tell("error", error.what());
  }
  return kFailed;
}
