#pragma once

#include <memory>

#include "cli/loss_command.hpp"
#include "cli/options.hpp"

namespace ksubset::cli {

inline void add_loss(CLI::App& app) {
  const auto owner = std::make_shared<LossArguments>();
  LossArguments& arguments = *owner;
  CLI::App& command =
      *app.add_subcommand("loss", "The top-k loss and accuracy of a classifier's scores");
  command.callback([owner] { run_loss(*owner); });
  command.footer("Example: ksubset loss scores.npy --labels labels.npy -k 5 --grad grad.npy");
  add_text(command, "SCORES", "FILE", arguments.scores,
           "A row of scores an example: .npy, safetensors, CSV or TSV; - is standard input")
      ->required();

  command.option_defaults()->group("Labels (class indices from 0, or names from the header)");
  add_text(command, "--labels", "FILE", arguments.labels, "A file with a label for each row");
  add_text(command, "--label-column", "NAME", arguments.reading.side_column,
           "Or a column of SCORES (name, or position from 1), or a tensor in it");
  add_integer(command, "--ignore-index", arguments.loss.ignore_index,
              "The label that leaves a row out (-100)");
  add_choice(command, "--first-label", arguments.first_label, "0|1", {0, 1},
             "The number of the first class: 1 as in R and MATLAB (0)");

  const std::string of_file = "With --labels";
  command.option_defaults()->group(of_file);
  add_text(command, "--labels-name", "NAME", arguments.labels_reading.column,
           "Which column or tensor of the labels file");
  add_choice(command, "--pair-by", arguments.pairing, "id|position",
             {Pairing::id, Pairing::position},
             "How rows find their labels (by id if both files have ids)");
  add_list(command, "--id-column", arguments.reading.id_columns,
           "The column or tensor of SCORES that holds ids; may be repeated");
  add_list(command, "--labels-id-column", arguments.labels_reading.id_columns,
           "The same for the labels file");
  add_text_options(command, arguments.labels_reading);
  for (CLI::Option* option : command.get_options()) {
    if (option->get_group() == of_file) option->needs("--labels");
  }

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

}  // namespace ksubset::cli
