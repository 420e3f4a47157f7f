#pragma once

#include <memory>

#include "cli/model_command.hpp"
#include "cli/options.hpp"

namespace ksubset::cli {

inline void add_compress_options(CLI::App& command, model::CompressOptions& options) {
  using enum DeltaCoding;
  using model::Quantizer;
  command.option_defaults()->group("What is lost");
  add_value(command, "--ratio", "R", "Make the weights R times smaller, to within 2%", "a number",
            [&options](const std::string& word) {
              options.ratio = io::parse_number(word);
              return options.ratio.has_value();
            });
  add_integer(command, "--bits", options.bits,
              "Or else let each tensor share up to 2^N values, and 0", 1, 16);
  add_choice(command, "--quantizer", options.quantizer, "kmeans|uniform|nearest|adaptivfloat",
             {Quantizer::kmeans, Quantizer::uniform, Quantizer::uniform, Quantizer::adaptivfloat},
             "How those values are chosen; nearest is uniform (kmeans; alone, 5 bits)");
  add_integer(command, "--exponent-bits", options.exponent_bits,
              "For adaptivfloat (half the bits rounded up, at most 5)", 0, 15);
  add_real(command, "--prune-filters", options.prune_filters,
           "Zero this share of each tensor's filters, least L1 norm first (0)")
      ->type_name("RATE");
  add_real(command, "--prune-channels", options.prune_channels,
           "Then this share of its input channels (0)")
      ->type_name("RATE");
  add_list(command, "--keep", options.keep,
           "Store this tensor exactly; may have * and ?, and be repeated");

  command.option_defaults()->group("How the rest is stored");
  add_choice(command, "--coding", options.coding, "auto|plain|filter|width|part|group|block",
             {std::nullopt, plain, filter, width, part, group, block},
             "Which deltas are Huffman coded; auto takes the smallest, and tries zstd (auto)");
  add_integer(command, "--blocks", options.blocks, "For block or auto: the blocks on the diagonal",
              1)
      ->type_name("P");
}

inline void add_model_commands(CLI::App& app) {
  const auto owner = std::make_shared<ModelArguments>();
  const auto add = [&](const char* name, void (*run)(const ModelArguments&), const char* purpose,
                       const char* input, const char* output) -> CLI::App& {
    CLI::App& command = *app.add_subcommand(name, purpose);
    command.callback([owner, run] { run(*owner); });
    add_text(command, output != nullptr ? "IN" : "FILE", "FILE", owner->input,
             io::concat(input, "; - is standard input"))
        ->required();
    if (output != nullptr) {
      add_text(command, "OUT", "FILE", owner->output, io::concat(output, "; - is standard output"))
          ->required();
    }
    command.add_flag("--json", owner->json, "Print the report as JSON");
    add_integer(command, "--threads", owner->threads, "CPU threads (all cores)", 1, 1024);
    return command;
  };
  CLI::App& compress =
      add("compress", run_compress, "Prune, quantise and code a model's weights",
          "A safetensors model, or its folder", "The compressed model, or a new folder");
  compress.footer(
      "With no options, precision is allotted so that the model keeps its answers.\n"
      "Example: ksubset compress model.safetensors model.ksubset");
  add_compress_options(compress, owner->options);
  add("decompress", run_decompress, "Turn a compressed model back into ordinary safetensors",
      "A compressed model, or its folder", "The safetensors model, or a new folder");
  add("inspect", run_inspect, "Check and describe a model's tensors, or a store of targets",
      "A model or its folder, compressed or not; or a store's folder", nullptr);
}

}  // namespace ksubset::cli
