#include "cli/sample_command.hpp"

#include <array>
#include <random>

#include "cli/command.hpp"
#include "cli/console.hpp"
#include "cli/sample_draw.hpp"
#include "io/text.hpp"

namespace ksubset::cli {
namespace {

void check_strata_and_ids(const SampleArguments& arguments) {
  const bool keyed = traits(arguments.design).keyed;
  if (!arguments.ids.empty() && !keyed) misuse("--id-column needs --design priority");
  if (arguments.strata.empty() && arguments.counts >= 0) misuse("--counts needs --strata");
  if (arguments.strata.empty() && arguments.ids.empty()) return;
  if (arguments.share) misuse("--share goes with neither --strata nor --id-column");
  if (keyed && arguments.epsilon != 0) {
    misuse("under --design priority, --epsilon goes with neither --strata nor --id-column");
  }
}

void check_sample_size(const SampleArguments& arguments) {
  if (arguments.counts >= 0) {
    if (arguments.k < 0 && arguments.min_k < 0 && !arguments.ratio) return;
    misuse("--counts goes with none of -k, --min-k and --ratio");
  }
  if (arguments.ratio && (arguments.k >= 0 || arguments.share)) {
    misuse("--ratio goes with neither -k nor --share");
  }
  if (arguments.ratio || arguments.share) return;
  if (arguments.k < 0) misuse("give the size of the sample with -k, --ratio or --share");
  if (arguments.min_k >= 0) misuse("--min-k needs --ratio or --share");
}

void check_sample_arguments(const SampleArguments& arguments) {
  check_strata_and_ids(arguments);
  check_sample_size(arguments);
  if (arguments.k >= 0 && arguments.min_k > arguments.k) {
    misuse("--min-k is ", arguments.min_k, ", but must be at most -k, ", arguments.k);
  }
  if (!(arguments.epsilon >= 0 && arguments.epsilon <= 1)) {
    misuse("--epsilon is ", io::shortest(arguments.epsilon), ", but must be from 0 to 1");
  }
  const std::string& output = arguments.output;
  if (output.empty()) return;
  if (io::would_overwrite(output, arguments.weights)) {
    misuse("writing ", io::printable(output), " would overwrite the input");
  }
  for (const char* other : {".npy", ".npz", ".safetensors", ".xlsx", ".parquet"}) {
    if (io::has_extension(output, other)) {
      misuse(io::printable(output), ": --output writes CSV, TSV or JSON");
    }
  }
  if (arguments.json && (io::has_extension(output, ".csv") || io::has_extension(output, ".tsv"))) {
    misuse(io::printable(output), ": --json does not write a table");
  }
}

/// Of 53 bits, since many readers of JSON round larger integers.
std::uint64_t fresh_seed() {
  std::random_device device;
  return std::uniform_int_distribution<std::uint64_t>(0, (std::uint64_t{1} << 53) - 1)(device);
}

}  // namespace

void run_sample(const SampleArguments& arguments) {
  check_sample_arguments(arguments);
  const auto pool = start_threads(arguments.threads);
  // The output comes first, so that a wrong path is refused before a long pipe is read.
  io::OutputFile output(arguments.output.empty() ? "-" : arguments.output);

  const DrawnSample drawn =
      draw_sample(arguments, arguments.seed ? *arguments.seed : fresh_seed(), *pool);
  if (arguments.json || io::has_extension(arguments.output, ".json")) {
    write_sample_json(output, drawn);
  } else {
    write_sample_table(output, drawn, io::has_extension(arguments.output, ".tsv") ? '\t' : ',');
    if (!arguments.seed && is_unbiased(arguments.design)) {
      tell("note", io::concat("--seed ", drawn.seed, " draws this sample again"));
    }
  }
  io::OutputFile::commit(std::array{&output});
}

}  // namespace ksubset::cli
