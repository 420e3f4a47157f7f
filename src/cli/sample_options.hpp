#pragma once

#include <charconv>
#include <memory>

#include "cli/estimate_command.hpp"
#include "cli/options.hpp"
#include "cli/sample_command.hpp"

namespace ksubset::cli {

inline void add_sample_size(CLI::App& command, SampleArguments& arguments) {
  const auto add_fraction = [&](const char* name, std::optional<double>& value, const char* help) {
    add_value(command, name, "X", help, "a number from 0 to 1", [&value](const std::string& word) {
      value = io::parse_number(word, false);
      return value && *value >= 0 && *value <= 1;
    });
  };
  command.option_defaults()->group("Size (give one of the first four)");
  add_integer(command, "-k", arguments.k, "How many items to draw; with --share, the most", 0,
              INT32_MAX);
  add_fraction("--ratio", arguments.ratio, "Or this fraction of the items, rounded down");
  add_fraction("--share", arguments.share,
               "Or as many as it takes of the largest weights to hold this share");
  add_integer(command, "--counts", arguments.counts, "Or this many from each stratum", 0,
              INT32_MAX);
  add_integer(command, "--min-k", arguments.min_k, "The fewest that --ratio or --share gives (1)",
              0);
}

inline std::string design_names() {
  std::string names;
  for (const Design design : kDesigns) names += io::concat(names.empty() ? "" : ", ", name(design));
  return names;
}

template <class Target>
void add_design(CLI::App& command, Target& target, const std::string& help) {
  add_value(command, "--design", "NAME", help, "one of " + design_names(),
            [&target](std::string word) {
              std::replace(word.begin(), word.end(), '-', '_');
              for (const Design design : kDesigns) {
                target = design;
                if (word == name(design)) return true;
              }
              return false;
            });
}

inline void add_sample_design(CLI::App& command, SampleArguments& arguments) {
  command.option_defaults()->group("Drawing");
  add_design(command, arguments.design,
             "One of " + design_names() + " (systematic). priority streams");
  add_text(command, "--strata", "COLUMN", arguments.strata,
           "Draw within each of its groups; the size is shared by their weights");
  add_text(command, "--id-column", "COLUMN", arguments.ids,
           "For priority: the same ids are drawn in any order of the rows");
  add_value(command, "--seed", "N", "The same seed gives the same sample (a new one each run)",
            "a whole number from 0 to 2^64 - 1", [&arguments](const std::string& word) {
              const char* end = word.data() + word.size();
              const auto [stop, error] =
                  std::from_chars(word.data(), end, arguments.seed.emplace());
              return error == std::errc() && stop == end;
            });
  add_real(command, "--epsilon", arguments.epsilon,
           "The share of the chances that is spread evenly, from 0 to 1 (0)");
  command.add_flag("--no-scale", arguments.unscaled, "Give every drawn item scale 1");
  add_integer(command, "--threads", arguments.threads, "CPU threads (all cores)", 1, 1024);
}

inline void add_sample(CLI::App& app) {
  const auto owner = std::make_shared<SampleArguments>();
  SampleArguments& arguments = *owner;
  CLI::App& command =
      *app.add_subcommand("sample", "Draw k of n items by weight, with their probabilities");
  command.callback([owner] { run_sample(*owner); });
  command.footer("Example: ksubset sample towns.csv --column population -k 40 --seed 1");
  add_text(command, "WEIGHTS", "FILE", arguments.weights,
           "A row or a column of weights: .npy, safetensors, CSV or TSV; - is standard input")
      ->required();

  command.option_defaults()->group("Weights (detected if the file leaves no doubt)");
  CLI::Option* column = add_text(command, "--column", "NAME", arguments.reading.column,
                                 "Their column (name, or position from 1), or their tensor");
  CLI::Option* names = add_text(command, "--name-column", "NAME", arguments.reading.side_column,
                                "A column that names the items in the output");
  add_integer(command, "--row", arguments.row, "Or their row of a matrix, from 1", 1)
      ->excludes(column, names);

  add_sample_size(command, arguments);
  add_sample_design(command, arguments);

  command.option_defaults()->group("Output");
  add_text(command, "-o,--output", "OUT", arguments.output,
           "Write the sample there: CSV, .tsv or .json (CSV on standard output)");
  command.add_flag("--whole-rows", arguments.whole_rows,
                   "Write the drawn rows, for ksubset estimate (as --strata and priority do)");
  command.add_flag("--json", arguments.json, "Write the sample as JSON");

  add_reading_options(command, arguments.reading);
  command.add_flag("--skip-blank-lines", arguments.reading.skip_blank_lines,
                   "A blank line among the weights is no missing one");
}

inline void add_estimate(CLI::App& app) {
  const auto owner = std::make_shared<EstimateArguments>();
  EstimateArguments& arguments = *owner;
  CLI::App& command = *app.add_subcommand(
      "estimate", "Estimate totals, means or ratios from a sample of whole rows");
  command.callback([owner] { run_estimate(*owner); });
  command.footer("Example: ksubset estimate sample.csv --column shops --by region");
  add_text(command, "SAMPLE", "FILE", arguments.sample,
           "CSV or TSV with a column probability; - is standard input")
      ->required();
  add_text(command, "--column", "NAME", arguments.column,
           "What to total (without it, the rows are counted)");
  CLI::Option* mean = command.add_flag("--mean", arguments.mean, "Its mean over the rows instead");
  add_text(command, "--per", "NAME", arguments.per, "Or its ratio to this column's total")
      ->excludes(mean);
  add_text(command, "--by", "NAME", arguments.by, "An estimate for each group of this column");
  add_real(command, "--level", arguments.level, "Of the confidence interval (0.95)");
  command.add_flag("--json", arguments.json, "Print JSON");
  command.option_defaults()->group("For a sample that another program wrote");
  add_design(command, arguments.design, "What drew it");
  add_text(command, "--strata", "COLUMN", arguments.strata, "The strata that it was drawn in");
  command.option_defaults()->group("Reading");
  add_text_options(command, arguments.reading);
  add_decimal(command, arguments.reading);
  add_list(command, "--keep-column", arguments.reading.keep_columns,
           "NA is a name there, and case counts");
}

}  // namespace ksubset::cli
